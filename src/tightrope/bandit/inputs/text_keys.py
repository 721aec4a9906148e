"""Which keys hold free text, and what has been learned from each."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from tightrope._persist.schema import ByKey, Part, Stored, wholes
from tightrope.bandit.inputs.topics import Topics
from tightrope.bandit.inputs.words import digest, looks_like_text

if TYPE_CHECKING:
    from array import array

# A key's tally rises for a value that looks like text and falls by 1 for another, so it climbs where over a third do.
_RISE = 2
MOST_TALLY = 32


@dataclass
class Texts(Stored):
    """Its mappings are replaced and never changed, so keeping them is enough to undo."""

    _schema: ClassVar = {
        "topics": ByKey(Part(Topics)),
        "tallies": ByKey(wholes(at_least=-MOST_TALLY, below=MOST_TALLY + 1)),
    }

    topics: dict[Hashable, Topics] = field(default_factory=dict)
    tallies: dict[Hashable, int] = field(default_factory=dict)  # a key that is left out has the lowest
    learns: bool = True

    def __post_init__(self) -> None:
        self.accept()

    def accept(self) -> None:
        self.accepted = self.topics, self.tallies

    def undo(self) -> None:
        self.topics, self.tallies = self.accepted

    def watch(self, key: Hashable) -> None:
        """A new key starts undecided, so that one whose first value looks like text has its columns from the start."""
        self.tallies = self.tallies | {key: 0}

    def may_hold(self, key: Hashable, values: Iterable[object]) -> bool:
        return key in self.topics or any(isinstance(value, str) and looks_like_text(value) for value in set(values))

    def read(self, key: Hashable, value: str, is_declared: bool) -> "array[float] | None":
        """The numbers for a value's words, or None if its key holds labels. It is read first, then learned from."""
        topics = self.topics.get(key)
        if not (is_declared or (topics and topics.count) or (self.learns and self._count(key, value) > 0)):
            return None
        topics, words = topics or Topics(), digest(value)
        if self.learns:
            self.topics = self.topics | {key: topics.after(words, is_declared)}
        return topics.read(words)

    def _count(self, key: Hashable, value: str) -> int:
        tally = min(self.tallies.get(key, -MOST_TALLY) + (_RISE if looks_like_text(value) else -1), MOST_TALLY)
        self.tallies = self.tallies | {key: tally}
        if tally <= -MOST_TALLY:
            del self.tallies[key]
        return tally
