"""The update rules of an `Optimizer`, one to a file."""
