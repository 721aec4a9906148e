"""Backtests: a learner over a table of every action's outcomes, beside the best that hindsight could do."""
