import json

import numpy as np
import polars as pl
import pytest

import tightrope as tr
from tests.evaluation.tables import logged, router, routing
from tightrope.files.specs import read_spec

FILES = "routing.toml", "simulated_routing.csv"
QUICK = "--trials", 2, "--jobs", 1


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_backtest_keeps_the_budget_and_matches_python(run, example):
    done = run("backtest", *FILES, *QUICK, "--seed", 3, "--delay", 5, "--known", "usd", "--in-order", "--json")
    result = json.loads(done.out)
    assert (done.status, result["rounds"]) == (0, 1000)
    assert 1.5 < result["totals"]["usd"] <= 2
    bandit = read_spec(FILES[0]).build(horizon=1000)
    assert result == tr.backtest(bandit, FILES[1], trials=2, seed=3, delay=5, known=["usd"], shuffle=False).to_dict()


def test_a_summary_and_a_page(run, example):
    done = run("backtest", *FILES, *QUICK, "--report", "page.html")
    assert all(words in done.out for words in ("Always small", "Random", "Hindsight"))
    assert done.err.endswith("Wrote page.html\n")
    assert "<svg" in (example / "page.html").read_text("utf-8")


def test_a_draft_spec_runs_as_it_stands(run, example):
    run("init", FILES[1], "-o", "new.toml")
    result = json.loads(run("backtest", "new.toml", FILES[1], *QUICK, "--json").out)
    assert set(result["totals"]) == {"quality", "usd", "seconds"}


def test_an_untidy_file_gives_the_same_result_even_with_no_features_listed(run, example):
    edit(example / FILES[0], 'features = ["topic", "tokens"]', "")
    frame = pl.read_csv(FILES[1])
    text = frame.select(frame.columns[::-1]).rename(str.upper).write_csv(separator=";").replace(".", ",")
    (example / "untidy.csv").write_text("Prompts\n\n" + text, "utf-8-sig", newline="\r\n")
    clean, untidy = (run("backtest", FILES[0], name, *QUICK, "--json") for name in (FILES[1], "untidy.csv"))
    assert json.loads(clean.out) == json.loads(untidy.out)
    assert clean.err.endswith("known before each decision: tokens, topic\n")


def test_a_daily_budget_takes_its_clock_from_a_column(run, example):
    edit(example / FILES[0], "total = 2.0", 'total = 0.1\nperiod = "day"')
    pl.read_csv(FILES[1]).with_columns(at=20_000 * 86_400 + 432 * pl.int_range(1000)).write_parquet("days.parquet")
    assert "--time" in run("backtest", FILES[0], "days.parquet").err
    result = json.loads(
        run("backtest", FILES[0], "days.parquet", *QUICK, "--time", "at", "--known", "usd", "--json").out
    )
    assert 0.3 < result["totals"]["usd"] <= 0.5  # five days


@pytest.mark.parametrize("actions", ['"any"', "[0, 1, 2]"])
def test_a_long_table_teaches_action_features(run, tmp_path, actions):
    size = np.random.default_rng(0).random(1500)
    table = {"round": np.arange(1500) // 3, "action": np.arange(1500) % 3, "size": size, "reward": size}
    pl.DataFrame(table).write_csv("long.csv")
    (tmp_path / "spec.toml").write_text(f'actions = {actions}\nfeatures = ["size"]')
    result = json.loads(run("backtest", "spec.toml", "long.csv", *QUICK, "--json").out)
    assert result["totals"]["reward"] > 0.9 * size.reshape(-1, 3).max(1).sum()  # random choice earns two thirds


def test_a_sweep_tries_each_value(run, example):
    done = run("sweep", *FILES, *QUICK, "--limit", "usd", "--values", "0.375,1.625")
    assert done.status == 0
    assert "0.375" in done.out
    assert "1.625" in done.out


def test_evaluate_reads_a_log_with_other_names(run, tmp_path):
    item = np.random.default_rng(0).integers(2, size=2000)
    log = pl.DataFrame({"item": item, "chance": 0.5, "reward": item})
    log.write_parquet("log.parquet")
    (tmp_path / "spec.toml").write_text("actions = [0, 1]")
    done = run("evaluate", "spec.toml", "log.parquet", "--action", "item", "--probability", "chance", "--json")
    expected = tr.evaluate(tr.Bandit([0, 1], horizon=2000), log.rename({"item": "action", "chance": "probability"}))
    assert json.loads(done.out) == expected.to_dict()


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        (0, "maximize", "maximise", "routing.toml: unknown key 'maximise': did you mean 'maximize'?"),
        (0, '"small", "medium", "large"', "", "routing.toml: "),
        (0, "total = 2.0", "total = -2.0", "routing.toml: "),
        (0, "features", 'model = "linaer"\nfeatures', "did you mean 'linear'?"),
        (1, "usd:large", "cost:large", "column 'usd:large' is missing"),
        (1, ",0.9,", ",inf,", "is not a finite number"),
    ],
)
def test_bad_input_gets_one_message(run, example, file, old, new, message):
    edit(example / FILES[file], old, new)
    done = run("backtest", *FILES, "--json")
    assert (done.status, done.out, done.err.count("\n")) == (1, "", 1)
    assert message in done.err


@pytest.mark.parametrize(
    "arguments", [("--report", FILES[1]), ("--report", "none/page.html"), ("--trials", 0), ("--values", "1;2")]
)
def test_a_wrong_option_is_refused_before_any_work(run, example, arguments):
    before = (example / FILES[1]).read_bytes()
    done = run("sweep", *FILES, *arguments)
    assert (done.status, done.out) == (2, "")
    assert arguments[0] in done.err
    assert (example / FILES[1]).read_bytes() == before


def test_an_outcome_can_be_scored_seldom(run, example):
    assert json.loads(run("backtest", *FILES, *QUICK, "--scored", "quality=0.1", "--json").out)["scored"] == {
        "quality": 0.1
    }
    assert run("backtest", *FILES, "--scored", "quality").status == 2


def test_a_saved_bandit_is_judged_frozen_and_a_log_is_swept(run):
    bandit = router(rounds=2000)
    bandit.warm_start(logged(routing(2000, seed=1)))
    bandit.save("saved")
    (log := logged(routing(2000)).with_columns(today=pl.lit("large"))).write_csv("log.csv")
    done = run("evaluate", "saved", "log.csv", "--frozen", "--rule", "today", "--baseline", "today", "--json")
    assert json.loads(done.out) == tr.evaluate(bandit, log, frozen=True, rules="today", baseline="today").to_dict()
    swept = json.loads(run("sweep", "saved", "log.csv", "--values", "3000,6000", "--baseline", "small", "--json").out)
    less, more = (each["lift"]["quality"]["mean"] for each in swept["evaluations"])
    assert 0 < less < more


def test_a_log_of_vowpal_wabbit_goes_from_init_to_an_estimate(run, tmp_path):
    rng, blocks = np.random.default_rng(0), []
    for likes, chosen in rng.integers(2, size=(600, 2)):
        lines = [f"{f'0:{-int(likes == k)}:0.5 ' * int(chosen == k)}|item genre=g{k}" for k in range(2)]
        blocks.append("\n".join([f"shared |user likes=g{likes}", *lines]))
    (tmp_path / "log.vw").write_text("\n\n".join(blocks))
    run("init", "log.vw", "-o", "spec.toml")
    assert json.loads(run("evaluate", "spec.toml", "log.vw", "--json").out)["totals"]["cost"] < -500
