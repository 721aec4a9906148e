"""An event's body as JSON, with its long arrays beside it as bytes: an embedding's digits take three times the room."""

import struct
from typing import Any

from pydantic_core import from_json, to_json

_SHORT_BODY = 512  # bytes, below which no array is worth looking for
_SHORT_ARRAY = 32


def encode(body: dict[str, Any]) -> tuple[str, bytes | None]:
    text = to_json(body, inf_nan_mode="constants")
    if len(text) < _SHORT_BODY:
        return text.decode(), None
    found: list[tuple[list[str | int], str, bytes]] = []
    rest = _without_arrays(body, [], found)
    if not found:
        return text.decode(), None
    rest["arrays"] = [(path, layout) for path, layout, _ in found]
    return to_json(rest, inf_nan_mode="constants").decode(), b"".join(data for _, _, data in found)


def decode(text: str, arrays: bytes | None) -> dict[str, Any]:
    body: dict[str, Any] = from_json(text)
    if arrays is not None:
        offset = 0
        for (*path, last), layout in body.pop("arrays"):
            holder: Any = body
            for step in path:
                holder = holder[step]
            holder[last] = list(struct.unpack_from(layout, arrays, offset))
            offset += struct.calcsize(layout)
    return body


def _without_arrays(value: Any, path: list[str | int], found: list[tuple[list[str | int], str, bytes]]) -> Any:
    if isinstance(value, dict):
        return {key: _without_arrays(item, [*path, str(key)], found) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    if len(value) >= _SHORT_ARRAY and set(map(type, value)) == {float}:
        found.append((path, *_packed(value)))
        return None
    return [_without_arrays(item, [*path, place], found) for place, item in enumerate(value)]


def _packed(numbers: list[float]) -> tuple[str, bytes]:
    """A `struct` layout and the bytes: four a number where that loses nothing, and otherwise eight."""
    single, double = f"<{len(numbers)}f", f"<{len(numbers)}d"
    try:
        if list(struct.unpack(single, data := struct.pack(single, *numbers))) == numbers:
            return single, data
    except OverflowError:
        pass
    return double, struct.pack(double, *numbers)
