"""Policies turn predictions and the state of the limits into probabilities."""
