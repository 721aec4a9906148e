"""Decisions over HTTP, so that several processes share one bandit and a crash forgets nothing.

A request goes auth → routes → worker → runner → calls → Bandit, and its events are in storage before the reply leaves.
"""
