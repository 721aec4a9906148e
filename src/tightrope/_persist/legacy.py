"""The saved file: a zip of one JSON document and the arrays that it names.

docs/reference/saved-files.md gives the format.
"""

import json
import math
import os
import secrets
import zipfile
from collections.abc import Callable
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

VERSION = 2
_DOCUMENT = "tightrope.json"


class Saved:
    """An object that can be saved: as its `__getstate__()`, a dict of plain values, arrays and other such objects.

    Loading calls no constructor and imports nothing that the file names. It makes only subclasses of this class
    that the program has already defined.
    """

    _classes: ClassVar[dict[str, type["Saved"]]] = {}
    _saved_as: ClassVar[str]

    def __init_subclass__(cls) -> None:
        package, *folders = cls.__module__.split(".")
        # Built-in classes are named without their file, so that moving one does not change the format.
        cls._saved_as = f"{folders[0] if package == 'tightrope' else cls.__module__}.{cls.__qualname__}"
        Saved._classes[cls._saved_as] = cls

    def __getstate__(self) -> dict[str, Any]:
        return dict(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


def write(path: str | os.PathLike[str], root: Saved) -> None:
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


def read(path: str | os.PathLike[str], define: Callable[[], None]) -> Any:
    """Rebuild the object in a file. `define` imports the built-in classes."""
    define()
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                document = json.loads(archive.read(_DOCUMENT))
                if document["version"] > VERSION:
                    raise _Refused(
                        f"it has format version {document['version']}, and this release reads up to version "
                        f"{VERSION}; upgrade tightrope"
                    )
                return _Decoder(archive).decode(document["root"])
        except _Refused as error:
            raise ValueError(f"cannot load {path}: {error}") from None
        except ImportError:
            raise
        except Exception as error:  # damage can surface as almost any error of zipfile, json or NumPy
            raise ValueError(f"cannot load {path}: it is damaged, or not a tightrope file ({error})") from error


class _Refused(Exception):
    pass


class _Encoder:
    def __init__(self) -> None:
        self.arrays: list[np.ndarray[Any, Any]] = []
        self.objects: dict[int, tuple[int, Saved]] = {}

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
            case dict():
                return {"keys": self.encode(list(value), where), "values": self.encode(list(value.values()), where)}
            case np.ndarray() if not value.dtype.hasobject:
                self.arrays.append(value)
                return {"array": len(self.arrays) - 1}
            case date():
                return {"datetime" if isinstance(value, datetime) else "date": value.isoformat()}
            case timedelta():
                return {"seconds": value.total_seconds()}
            case Saved() if id(value) in self.objects:
                return {"object": self.objects[id(value)][0]}
            case Saved():
                self.objects[id(value)] = len(self.objects), value
                name = type(value).__name__
                state = {key: self.encode(item, f"{name}.{key}") for key, item in value.__getstate__().items()}
                return {"class": value._saved_as, "state": state}
        raise TypeError(f"cannot save {where}, a {type(value).__name__}: a file holds only plain values and arrays")


class _Decoder:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.objects: list[Saved] = []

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
            case {"object": number}:
                return self.objects[number]
            case {"class": name, "state": state}:
                if name not in Saved._classes:
                    raise _Refused(f"it holds a {name}; import that class first")
                made = Saved._classes[name].__new__(Saved._classes[name])
                self.objects.append(made)
                made.__setstate__({key: self.decode(item) for key, item in state.items()})
                return made
        raise ValueError("an entry is of no known kind")
