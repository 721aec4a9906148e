"""The templates, which escape all that is put into them, and how they write numbers and times."""

import math
from base64 import b64encode
from datetime import UTC, datetime
from hashlib import sha256
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

_SCRIPT = (files(__package__) / "templates" / "refresh.js").read_text("utf-8")
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; connect-src 'self'; "
    f"script-src 'sha256-{b64encode(sha256(_SCRIPT.encode()).digest()).decode()}'",
    "Cache-Control": "no-store",
}


def amount(value: float) -> str:
    """Three significant digits, or all of the whole ones."""
    if value == 0 or not 1e-7 <= abs(value) < 1e15:
        return f"{value + 0:.3g}"
    text = f"{value:,.{max(2 - math.floor(math.log10(abs(value))), 0)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def percent(value: float) -> str:
    return f"{amount(100 * value)}%"


def length(seconds: float) -> str:
    """In the largest unit of which there are two."""
    for unit, size in ("day", 86_400), ("hour", 3600), ("minute", 60):
        if seconds >= 2 * size or seconds == size:
            return counted(round(seconds / size), unit)
    return counted(round(seconds), "second")


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def moment(time: float, form: str = "%a %d %b %H:%M UTC") -> str:
    return datetime.fromtimestamp(time, UTC).strftime(form)


_ENVIRONMENT = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_ENVIRONMENT.filters |= {"amount": amount, "moment": moment}


def render(template: str, **values: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(script=_SCRIPT, **values)
