"""Off-policy evaluation: what a policy would have got, from the log of another."""
