"""An optimizer as the document of a saved file, and back."""

import copy
from typing import Any

import numpy as np

from tightrope._persist.archive import Instance
from tightrope._persist.schema import Invalid, dump, expect, expect_fields, restore
from tightrope._persist.settings import build, describe
from tightrope.convex.domains import Domain
from tightrope.convex.methods.base import Method
from tightrope.convex.recent import Recent
from tightrope.convex.tally import Tally


def document_of(tally: Tally, recent: Recent, fixed: int, curved: list[int]) -> dict[str, Any]:
    """`fixed` counts the constructor's constraints, and `curved` numbers the nonlinear ones among them."""
    kinds = ["nonlinear" if number in curved else "linear" for number in range(fixed)]
    settings = {"domain": describe(tally.round.domain), "method": describe(tally.method), "constraints": kinds}
    return {
        "kind": "optimizer",
        "settings": settings,
        "state": copy.deepcopy(dump(tally)),
        "recent": copy.deepcopy(dump(recent)),
    }


def from_document(document: Any) -> tuple[Tally, Recent, int, list[int]]:
    """The reverse of `document_of`."""
    expect_fields(document, "kind", "settings", "state", "recent")
    expect_fields(settings := document["settings"], "domain", "method", "constraints")
    try:
        # A few bytes can describe a simplex that would fill the memory.
        expect(_simplex_coordinates(settings["domain"]) <= len(document["state"]["expected"]), "a smaller domain")
        domain, method = build(settings["domain"]), build(settings["method"])
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise Invalid(f"settings: {error}") from None
    expect(isinstance(domain, Domain) and domain.dimension and isinstance(method, Method), "a domain and a method")
    expect(type(method).move is not Method.move, "a method that moves")
    tally, recent, sizes = Tally(domain, method), Recent(), {"coordinates": domain.dimension, "memo": method.memo_rows}
    restore(tally, document["state"], sizes)
    restore(recent, document["recent"], sizes)

    kinds, rows = settings["constraints"], tally.round.rows
    expect(isinstance(kinds, list) and len(kinds) <= len(rows.matrices), "a matrix for each constraint")
    expect(all(isinstance(kind, str) and kind in ("linear", "nonlinear") for kind in kinds), "kinds of constraint")
    varies = [kind != "linear" for kind in kinds] + [True] * (len(rows.matrices) - len(kinds))
    expect(np.array_equal(rows.varies, np.repeat(varies, [each.height for each in rows.matrices])), "rows of each kind")
    return tally, recent, len(kinds), [number for number, kind in enumerate(kinds) if kind == "nonlinear"]


def _simplex_coordinates(domain: Instance) -> Any:
    arguments = domain.fields["arguments"]
    return abs(arguments.get("n", 0)) + sum(map(_simplex_coordinates, arguments.get("*", ())))
