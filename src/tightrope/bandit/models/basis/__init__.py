"""Turn raw rows into the numbers that a regression is linear in."""
