"""The command line: arguments and printing only.

Each command imports what it needs inside its function, so that --help answers at once.
"""

from tightrope.cli.app import main

__all__ = ["main"]
