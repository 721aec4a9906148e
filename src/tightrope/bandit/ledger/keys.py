"""Which account each key, such as a tenant, has under a constraint."""

from typing import ClassVar

from tightrope._persist.schema import Plain, Sizes, Stored, expect

MOST_KEYS = 2_000_000
LONGEST_KEY = 256


class Keys(Stored):
    """Account 0 belongs to no key."""

    _schema: ClassVar = {
        "names": Plain(
            "a key or None for each account",
            lambda saved: type(saved) is list and saved[:1] == [None] and {*map(type, saved)} <= {str, type(None)},
        )
    }

    def __init__(self) -> None:
        self.names: list[str | None] = [None]
        self.index: dict[str, int] = {}
        self.free: list[int] = []

    def resize(self, accounts: int) -> None:
        self.free[:0] = range(accounts - 1, len(self.names) - 1, -1)
        self.names += [None] * (accounts - len(self.names))

    def add(self, key: str) -> int:
        account = self.free.pop()
        self.names[account] = key
        self.index[key] = account
        return account

    def drop(self, accounts: list[int]) -> None:
        for account in accounts:
            del self.index[str(self.names[account])]
            self.names[account] = None
        self.free = sorted(self.free + accounts, reverse=True)

    def _restored(self, sizes: Sizes) -> None:
        self.index = {key: account for account, key in enumerate(self.names) if key is not None}
        self.free = [account for account in range(len(self.names) - 1, 0, -1) if self.names[account] is None]
        expect(len(self.index) + len(self.free) + 1 == len(self.names), "each key once")
