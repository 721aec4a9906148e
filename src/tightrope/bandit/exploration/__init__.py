"""Which actions get trials, beyond what optimism and the floor give them."""
