"""Open a saved learner of either kind."""

import os
from typing import Any, BinaryIO

import tightrope
from tightrope._persist import archive
from tightrope._persist.migrations.bandit import bandit_document
from tightrope._persist.migrations.optimizer import optimizer_document
from tightrope._persist.schema import Invalid, expect


def load(path: str | os.PathLike[str], **functions: Any) -> Any:
    """Return the `Bandit` or `Optimizer` that was saved at `path`.

    A file holds no code, so functions that the learner was built with are given again by keyword: `clock=` for a
    bandit, `constraints=` for an optimizer with nonlinear constraints.
    """
    try:
        with open(path, "rb") as file:
            version, document = _read(file)
        if version > archive.VERSION:
            raise ValueError(
                f"cannot load {path}: it has format version {version}, and this release reads up to version "
                f"{archive.VERSION}; upgrade tightrope"
            )
        _define()
        learner = tightrope.Bandit if document["kind"] == "bandit" else tightrope.Optimizer
        return learner._from_document(document, **functions)
    except Invalid as error:
        raise ValueError(f"cannot load {path}: it is damaged, or not a tightrope file ({error})") from error


def _read(file: BinaryIO) -> tuple[int, Any]:
    """The file's version and, unless that is too new, its document in today's form."""
    try:
        version, document = archive.read(file)
        if version < archive.VERSION:
            return version, (optimizer_document if document.name == "convex.Optimizer" else bandit_document)(document)
        expect(version > archive.VERSION or document["kind"] in ("bandit", "optimizer"), "a known kind of learner")
        return version, document
    except Exception as error:  # damage can surface as almost any error of zipfile, json, NumPy or a migration
        raise Invalid(f"{type(error).__name__}: {error}") from error


def _define() -> None:
    """Import every class that a file may name."""
    for name in tightrope.__all__:  # type: ignore[attr-defined]
        if name[0].isupper() or name == "baselines":
            getattr(tightrope, name)
