"""Tells a misspelt key from a different one."""

import re
from collections.abc import Hashable
from functools import lru_cache


@lru_cache(maxsize=4096)
def is_slip(name: Hashable, key: Hashable) -> bool:
    """Whether they differ only in case, punctuation, one letter of a long word, or two letters swapped."""
    first, second = (re.findall(r"[^\W\d_]+|\d+", str(each).casefold()) for each in (name, key))
    if "".join(first) == "".join(second):
        return True
    words = [(a, b) for a, b in zip(first, second, strict=False) if a != b]
    if len(first) != len(second) or len(words) != 1 or max(map(len, words[0])) < 5 or words[0][0].isdigit():
        return False
    a, b = words[0]
    while a[:1] == b[:1]:
        a, b = a[1:], b[1:]
    return a[1:] in (b, b[1:]) or a == b[1:] or a[1::-1] + a[2:] == b
