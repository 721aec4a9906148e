"""Decisions over HTTP, so that several processes share one bandit and a crash forgets nothing.

A change goes guards → posting → keeper → calls → Bandit, and its events are in the store before the reply leaves.
"""
