"""The saved file: a zip of one JSON document and the arrays that it names.

docs/reference/saved-files.md gives the format.
"""

import json
import math
import os
import secrets
import zipfile
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

VERSION = 3
_DOCUMENT = "tightrope.json"


@dataclass(eq=False)
class Instance:
    """An object in a document: the name of its class, and its fields. It is data, and runs nothing."""

    name: str
    fields: dict[str, Any]


def write(path: str | os.PathLike[str], root: dict[str, Any]) -> None:
    """Replace `path` in one step, so that a crash leaves either the old file or the new one."""
    encoder = _Encoder()
    document = json.dumps({"version": VERSION, "root": encoder.encode(root, "the learner")}, allow_nan=False)
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {path}: the folder {target.parent} does not exist")
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(_DOCUMENT, document, zipfile.ZIP_DEFLATED, 1)
                for number, array in enumerate(encoder.arrays):
                    with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    if os.name == "posix":  # the rename is durable only once its folder is
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def read(file: BinaryIO) -> tuple[int, Any]:
    """A file's version and its document. That of a newer version is left unread."""
    with zipfile.ZipFile(file) as archive:
        document = json.loads(archive.read(_DOCUMENT))
        version = document["version"]
        return version, _Decoder(archive).decode(document["root"]) if version <= VERSION else None


class _Encoder:
    def __init__(self) -> None:
        self.arrays: list[np.ndarray[Any, Any]] = []

    def encode(self, value: Any, where: str) -> Any:
        match value:
            case np.generic():
                return self.encode(value.item(), where)
            case float() if not math.isfinite(value):
                return {"float": str(value)}
            case None | int() | float() | str():
                return value
            case list():
                return [self.encode(item, where) for item in value]
            case tuple():
                return {"tuple": self.encode(list(value), where)}
            case dict() if all(type(key) is str for key in value):
                return {"fields": {key: self.encode(item, f"{where}.{key}") for key, item in value.items()}}
            case dict():
                return {"keys": self.encode(list(value), where), "values": self.encode(list(value.values()), where)}
            case np.ndarray() if not value.dtype.hasobject:
                self.arrays.append(value)
                return {"array": len(self.arrays) - 1}
            case date():
                return {"datetime" if isinstance(value, datetime) else "date": value.isoformat()}
            case timedelta():
                return {"seconds": value.total_seconds()}
            case Instance():
                return {"class": value.name, "state": self.encode(value.fields, value.name)["fields"]}
        raise TypeError(f"cannot save {where}, a {type(value).__name__}: a file holds only plain values and arrays")


class _Decoder:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.objects: list[Instance] = []

    def decode(self, value: Any) -> Any:
        match value:
            case None | int() | float() | str():
                return value
            case list():
                return [self.decode(item) for item in value]
            case {"float": text}:
                return float(text)
            case {"tuple": items}:
                return tuple(self.decode(items))
            case {"fields": fields}:
                return {key: self.decode(item) for key, item in fields.items()}
            case {"keys": keys, "values": values}:
                return dict(zip(self.decode(keys), self.decode(values), strict=True))
            case {"array": number}:
                with self.archive.open(f"{number}.npy") as member:
                    array = np.lib.format.read_array(member, allow_pickle=False)
                    if member.read(1):  # the checksum is tested only at the end of a member
                        raise ValueError("an array is shorter than its member")
                    return array
            case {"datetime": text}:
                return datetime.fromisoformat(text)
            case {"date": text}:
                return date.fromisoformat(text)
            case {"seconds": seconds}:
                return timedelta(seconds=seconds)
            case {"object": number}:  # versions 1 and 2 refer back to an object
                return self.objects[number]
            case {"class": str(name), "state": state}:
                self.objects.append(made := Instance(name, {}))
                made.fields = self.decode({"fields": state})
                return made
        raise ValueError("an entry is of no known kind")
