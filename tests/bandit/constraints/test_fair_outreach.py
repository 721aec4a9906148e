import runpy
from pathlib import Path

import numpy as np
import polars as pl


def test_the_example_closes_the_gaps_at_some_cost(tmp_path, monkeypatch, capsys):
    rng = np.random.default_rng(0)
    sex, race, age = rng.choice(["f", "m"], 4000), rng.choice(["p", "q"], 4000, p=[0.95, 0.05]), rng.random(4000)
    rich = rng.random(4000) < age * np.where(sex == "m", 0.9, 0.4) * np.where(race == "p", 1, 0.3)
    census = pl.DataFrame({"age": age, "sex": sex, "race": race, "salary": np.where(rich, ">50K", "<=50K")})
    census.write_parquet(tmp_path / "census.parquet")
    monkeypatch.setattr("sys.argv", ["fair_outreach.py", str(tmp_path / "census.parquet"), "--trials", "1"])
    runpy.run_path(str(Path(__file__).parents[3] / "examples" / "fair_outreach.py"))
    lines = capsys.readouterr().out.replace("%", "").splitlines()
    free, fair = ([float(word) for word in line.split()[-4:]] for line in (lines[1], lines[-1]))
    assert min(free[2:]) > 30 and max(fair[2:]) <= 10.5  # one contact moves the small group by 2.5
    assert fair[0] > 0 and fair[1] <= 800
