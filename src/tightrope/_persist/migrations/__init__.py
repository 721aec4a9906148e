"""Brings the documents of older versions up to date. A migration takes a document and gives one, and builds no part.

Versions 1 and 2 hold each object's attributes by name, as an `Instance`.
"""
