"""Decisions over HTTP, so that several processes share one bandit and a crash forgets nothing.

A request goes guards → app → keeper → events → Bandit, and what it changed goes to the store before the reply leaves.
"""
