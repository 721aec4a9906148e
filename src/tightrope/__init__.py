"""Online decisions that learn from outcomes and keep to budgets, averages and fair shares."""

import lazy_loader

# The names are listed in __init__.pyi. They load on first use, so that the command line starts quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
