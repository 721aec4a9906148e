"""Results go to standard output. Progress and messages go to standard error."""

import re
import sys


def plain(text: object) -> str:
    """Spell out control characters, so that a name from a file cannot command the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], str(text))


def say(message: str) -> None:
    print(plain(message), file=sys.stderr, flush=True)
