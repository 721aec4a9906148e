"""Keeps compiled functions on disk, in place of numba's own cache.

That one watches only a function's own source file, reads only a folder that it can write, and raises when a file is
damaged. Here a file is named by a digest of all that its code depends on, so it is never stale and needs no index.
"""

import hashlib
import pickle
import re
import secrets
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import caching, compiler, serialize, sigutils
from numba.core.runtime import rtsys
from numba.misc.appdirs import user_cache_dir

_PACKAGE = Path(__file__).parent.parent
_MODULE = re.compile(rb"(?:from|import) tightrope\.([\w.]+)")
_CHECKSUM = hashlib.sha256().digest_size


class DiskCache(caching.NullCache):  # type: ignore[misc]
    """Reads from any of its folders and writes to the first that allows it. Any failure only costs a compilation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.source = function, Path(function.__code__.co_filename)
        with suppress(OSError):
            _digest([self.source])  # now, in case a file is edited before the first call

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # the rest of the compiler is only loaded if there is something to compile
        for folder in self._folders():
            with suppress(Exception):
                stored = (folder / self._name(signature, context.codegen())).read_bytes()
                if hashlib.sha256(stored[_CHECKSUM:]).digest() == stored[:_CHECKSUM]:  # damaged code would crash
                    return compiler.CompileResult._rebuild(context, *pickle.loads(stored[_CHECKSUM:]))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # it holds addresses of this process
            return
        for folder in self._folders():
            with suppress(OSError, pickle.PicklingError):
                _write(folder / self._name(signature, result.codegen), serialize.dumps(result._reduce()))
                return

    def _folders(self) -> list[Path]:
        chosen = [Path(numba.config.CACHE_DIR, "tightrope")] if numba.config.CACHE_DIR else []
        home = Path(user_cache_dir("numba", appauthor=False), "tightrope")
        return [*chosen, self.source.parent / "__pycache__", *([home] if home.is_absolute() else [])]

    def _name(self, signature: Any, codegen: Any) -> str:
        arguments, result = sigutils.normalize_signature(signature)
        states = [sys.modules.get(each.owner.__module__) for each in arguments if hasattr(each, "owner")]
        sources = [Path(file) for module in states if (file := getattr(module, "__file__", None))]
        closure = serialize.dumps([cell.cell_contents for cell in self.function.__closure__ or ()])
        code = _digest([self.source, *sources]), self.function.__code__.co_firstlineno, closure, arguments, result
        tools = sys.implementation.cache_tag, numba.__version__, np.__version__, numba.config.BOUNDSCHECK
        key = hashlib.sha256(repr((code, tools, codegen.magic_tuple())).encode()).hexdigest()[:24]
        return f"{self.source.stem}.{self.function.__name__}-{key}.nbc"


def _write(path: Path, payload: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{secrets.token_hex(4)}.tmp")
    try:
        draft.write_bytes(hashlib.sha256(payload).digest() + payload)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _digest(sources: Iterable[Path]) -> list[bytes]:
    """Covers these files and all that they import from the package, directly or not, wherever it is installed."""
    found, waiting = {}, list(sources)
    while waiting:
        if (path := waiting.pop()) not in found:
            found[path], imported = _read(path)
            waiting += imported
    return sorted(found.values())


@cache
def _read(path: Path) -> tuple[bytes, list[Path]]:
    """A file's digest, and the files that it imports. Importing from a folder counts as importing all its files."""
    source, imported = path.read_bytes(), []
    for name in set(_MODULE.findall(source)):
        imported += _files(name.decode())
    return hashlib.sha256(source).digest(), imported


@cache
def _files(module: str) -> list[Path]:
    place = _PACKAGE.joinpath(*module.split("."))
    return [path for path in (place.with_suffix(".py"), *place.glob("*.py")) if path.is_file()]
