"""Write a table of simulated prompts and a spec that routes them under a budget.

    python examples/simulated_routing.py FOLDER [ROUNDS]

No language model was called: every number is drawn from the formulas below.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

# Each topic's difficulty, and its usual length in tokens.
TOPICS = {"chat": (-1.5, 80), "summary": (-0.8, 900), "code": (0.9, 400), "math": (1.6, 150)}
# Each model's skill, its price for a million tokens, and its seconds for a hundred.
MODELS = {"small": (0.4, 0.2, 0.1), "medium": (1.5, 2.0, 0.3), "large": (3.2, 12.0, 0.9)}

SPEC = """\
# Routes the simulated prompts of simulated_routing.csv.
actions = ["small", "medium", "large"]
maximize = "quality"
features = ["topic", "tokens"]

[[constraints]]
kind = "budget"
outcome = "usd"
total = {total}

[[constraints]]
kind = "average"
outcome = "seconds"
at_most = 1.5
"""


def simulate(rounds: int, seed: int = 0) -> pl.DataFrame:
    random = np.random.default_rng(seed)
    topic = random.integers(len(TOPICS), size=rounds)
    difficulty, usual_length = np.array(list(TOPICS.values()))[topic].T
    stretch = random.normal(0, 0.6, rounds)
    tokens = np.ceil(usual_length * np.exp(stretch))
    difficulty += 0.7 * stretch + random.normal(0, 0.5, rounds)  # a longer prompt is a harder one
    columns = {"topic": np.array(list(TOPICS))[topic], "tokens": tokens.astype(int)}
    for model, (skill, price, pace) in MODELS.items():
        reply = random.gamma(4, 60, rounds)
        quality = 1 / (1 + np.exp(difficulty - skill + random.normal(0, 0.4, rounds)))
        columns[f"quality:{model}"] = quality.round(2)
        columns[f"usd:{model}"] = ((tokens + reply) * price / 1e6).round(7)
        columns[f"seconds:{model}"] = (0.2 + reply * pace / 100).round(2)
    return pl.DataFrame(columns)


def main(folder: Path, rounds: int = 20_000) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    simulate(rounds).write_csv(folder / "simulated_routing.csv")
    (folder / "routing.toml").write_text(SPEC.format(total=round(0.002 * rounds, 3)))
    print(f"Wrote {rounds:,} simulated prompts and their spec to {folder}")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
