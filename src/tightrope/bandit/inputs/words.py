"""What a bandit reads of one text: a checksum, a length and a set of hashed terms. None of it is a word.

Logs hold redacted texts and saved files hold statistics of the terms, so both depend on how terms are cut and hashed.
"""

import re
import struct
from base64 import urlsafe_b64decode, urlsafe_b64encode
from functools import lru_cache
from itertools import islice
from reprlib import repr as brief
from typing import NamedTuple
from zlib import crc32

import numpy as np

BUCKETS = 2**13
_END = 1000  # characters read at each end: instructions tend to open a long prompt, and the question to close it
_FEWEST_WORDS = 4  # "Rio de Janeiro" is a label

_SYLLABLES = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3"  # Japanese, Chinese and Korean
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff"  # the alphabets of Thai, Lao, Tibetan, Burmese and Khmer
# \w would cut a Hindi word at each vowel sign. This leaves out digits, punctuation, symbols and the scripts above.
_LETTER = "a-zA-Z\xc0-\u0dff\u10a0-\u177f\u1e00-\u1fff"
_TERM = re.compile(f"([{_LETTER}]{{1,6}}|[^\\s\ud800-\udfff])(?:(?<=[{_LETTER}])[{_LETTER}]+)?")
_PAIR = re.compile(f"(?=([{_SYLLABLES}{_UNSPACED}]{{2}}))")
_WORD = re.compile(f"[{_SYLLABLES}]{{2,3}}|[{_UNSPACED}]{{5}}|[{_LETTER}][^\\s{_SYLLABLES}{_UNSPACED}]*")

_PREFIX = "tr-text-1:"
_HEADER = struct.Struct("<II?")
_REDACTED = re.compile(_PREFIX + "[A-Za-z0-9_-]{12,12000}")


class Digest(NamedTuple):
    code: int
    length: int
    is_wordy: bool
    terms: np.ndarray  # distinct buckets, in order


def digest(text: str) -> Digest:
    """A term is the first six letters of a word, any other character, or two neighbours where words have no spaces."""
    if text.startswith(_PREFIX) and (redacted := _unpacked(text)):
        return redacted
    ends = (text if len(text) <= 2 * _END else f"{text[:_END]} {text[-_END:]}").lower()
    terms = {*_TERM.findall(ends), *(() if ends.isascii() else _PAIR.findall(ends))}
    buckets = np.array(sorted({crc32(term.encode()) % BUCKETS for term in terms}), np.uint16)
    return Digest(code(text), len(text), looks_like_text(text), buckets)


def code(label: str) -> int:
    """The checksum that stands for a label."""
    if label.startswith(_PREFIX) and (redacted := _unpacked(label)):
        return redacted.code
    return crc32(label.encode("utf-8", "surrogatepass"))


def looks_like_text(value: str) -> bool:
    """Whether it has four words or more, or about as much of a script that has no spaces."""
    if value.isascii() and len(value.split(None, _FEWEST_WORDS)) < _FEWEST_WORDS:  # most labels, quickly
        return value.startswith(_PREFIX) and (redacted := _unpacked(value)) is not None and redacted.is_wordy
    return any(islice(_WORD.finditer(value), _FEWEST_WORDS - 1, None))


def redact(text: str) -> str:
    """A string without the words, which every bandit reads exactly as it reads `text`. Redacting it again keeps it."""
    if not isinstance(text, str):
        raise TypeError(f"only text can be redacted, not {brief(text)}")
    *header, terms = digest(text)
    return _PREFIX + urlsafe_b64encode(_HEADER.pack(*header) + terms.astype("<u2").tobytes()).decode().rstrip("=")


@lru_cache(maxsize=256)  # a redacted label is read several times a request, and comes again
def _unpacked(text: str) -> Digest | None:
    """None for anything that `redact` cannot have made, since an end user may type anything."""
    if not _REDACTED.fullmatch(text):
        return None
    try:
        packed = urlsafe_b64decode(text[len(_PREFIX) :] + "==")
        terms = np.frombuffer(packed, "<u2", offset=_HEADER.size)
    except ValueError:
        return None
    code, length, is_wordy = _HEADER.unpack_from(packed)
    return Digest(code, length, is_wordy, terms) if terms.max(initial=0) < BUCKETS else None
