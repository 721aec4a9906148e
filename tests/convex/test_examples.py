import runpy
from pathlib import Path

import numpy as np
import polars as pl
import pytest


def run(name, *arguments):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / name))["main"](list(map(str, arguments)))


def test_the_portfolio_holds_as_much_of_a_rising_stock_as_its_limit_allows(tmp_path, capsys):
    stock = 1 + np.tile([0.03, -0.01], 200)
    pl.DataFrame({"cash": np.ones(400), "stock": stock}).write_csv(tmp_path / "prices.csv")
    result = run("portfolio.py", tmp_path / "prices.csv", "--volatility", 0.1, "--report", tmp_path / "report.html")
    assert result.best[1] == pytest.approx(0.1 / np.sqrt(252 * 0.0005), abs=1e-5)
    assert result.status.levels[0] == pytest.approx(1, abs=0.1)
    assert result.regret < 0.2 * -result.best_loss
    assert "Best fixed point" in capsys.readouterr().out
    assert "<svg" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_traffic_overflows_from_the_short_path_to_the_long_one(tmp_path):
    (tmp_path / "links.csv").write_text("source,target,weight,capacity_kbps\n0,1,1,100\n0,2,1,100\n2,1,1,100\n")
    demand = np.random.default_rng(0).uniform(70, 90, 500)
    pl.DataFrame({"0>1": demand}).write_csv(tmp_path / "demand.csv")
    result = run("traffic.py", tmp_path / "demand.csv", tmp_path / "links.csv", "--scale", 1)
    assert result.best[0] == pytest.approx(50 / demand.mean())
    assert result.status.levels == pytest.approx([0.5, 0.3, 0.3], abs=0.02)
