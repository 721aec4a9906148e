import json
from pathlib import Path

import pytest

from tightrope.evaluation import experiments

SMALL = "--trials", 1, "--rounds", 10, "--jobs", 1


@pytest.mark.parametrize("name", experiments.names())
def test_every_experiment_runs_and_shows_the_default_beside_its_violation(run, name):
    Path("ranks.txt").write_text("".join(f"{n % 3} qid:{n // 25} 1:{n % 3} 2:{n}\n" for n in range(60)))
    data = ("--data", "ranks.txt") if hasattr(experiments.find(name), "READS_DATA") else ()
    status, out, _ = run("reproduce", name, *SMALL, *data, "--json")
    table = json.dumps(json.loads(out)["tables"][0]).lower()
    assert status == 0 and "auto" in table and ("violation" in table or "overspend" in table)
    assert [path.name for path in Path().iterdir()] == ["ranks.txt"]


def test_it_draws_the_figure_and_replaces_no_file_unasked(run):
    Path("knapsack.png").write_text("mine")
    first = run("reproduce", "knapsack", *SMALL, "--seed", 3)
    assert "Regret" in first.out and Path("knapsack.png").read_text() == "mine"
    assert Path("knapsack-2.png").read_bytes().startswith(b"\x89PNG")
    assert run("reproduce", "knapsack", *SMALL, "--seed", 3, "--figure", "named.svg").out == first.out
    assert "<svg" in Path("named.svg").read_text()


def test_without_a_name_it_lists_them(run):
    assert [line.split()[0] for line in run("reproduce").out.splitlines()] == experiments.names()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["rankin"], "did you mean 'ranking'"),
        (["ranking"], "needs --data"),
        (["ranking", "--data", "absent.txt"], "absent.txt: No such file"),
        (["ranking", "--data", "few.txt"], "no query has 20 documents"),
        (["arms", "--data", "few.txt"], "takes no --data"),
        (["arms", "--figure", "few.txt"], "must end in .png"),
        (["arms", "--figure", "absent/arms.png"], "does not exist"),
    ],
)
def test_bad_input_gets_one_message(run, arguments, cause):
    Path("few.txt").write_text("1 qid:1 1:1\n")
    status, out, err = run("reproduce", *arguments)
    assert status and not out and cause in err
