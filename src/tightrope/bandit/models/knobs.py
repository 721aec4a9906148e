"""Constants under trial."""

import os


def P(name: str, default: float) -> float:
    return float(os.environ.get("TIGHTROPE_" + name, default))
