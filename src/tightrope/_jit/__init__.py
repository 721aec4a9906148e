"""State tables, decorators and vector instructions: the only code that touches numba."""
