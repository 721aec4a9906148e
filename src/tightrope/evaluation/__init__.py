"""Judging a learner before it goes live: backtests, off-policy estimates, sweeps, experiments and their reports."""
