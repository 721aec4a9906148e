"""The default method, in three layers: step sizes, prices and forecasts.

The comments use the symbols of docs/algorithms/optimistic-coco.md, which gives the reasons at more length.
"""
