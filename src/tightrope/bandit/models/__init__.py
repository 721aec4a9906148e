"""Models predict each outcome of each action, with a width."""
