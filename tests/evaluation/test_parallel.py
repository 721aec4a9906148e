import os
import subprocess
import sys

import psutil
import pytest
from distributed import Client, LocalCluster, get_worker

import tightrope as tr
from tests.evaluation.tables import router, routing
from tightrope.evaluation import trials

# A file of its own, so that its classes are in __main__, as a notebook's are.
SCRIPT = """
import numpy as np, tightrope as tr

class Running(tr.Model):
    def __init__(self):
        self.sums, self.counts = np.zeros(2), np.zeros(2)
    def predict(self, x, actions):
        return self.sums[actions] / np.maximum(self.counts[actions], 1), 1 / np.sqrt(self.counts[actions] + 0.1)
    def learn(self, x, action, value):
        self.sums[action] += value
        self.counts[action] += 1

class Greedy(tr.Policy):
    def choose(self, round):
        round.probabilities[:] = np.arange(2) == np.argmax(np.where(round.allowed, round.reward, -np.inf))

table = {"reward:a": np.linspace(0, 0.2, 200), "reward:b": np.linspace(1, 0.8, 200)}
bandit = tr.Bandit(["a", "b"], model=Running(), policy=Greedy())
here, there = (tr.backtest(bandit, table, trials=3, jobs=jobs).to_dict() for jobs in (1, 2))
print(here == there, here["shares"]["b"] > 0.9)
"""


def test_plain_python_parts_from_main_run_in_other_processes():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.stdout == "True True\n", done.stderr


def test_threads_and_a_cluster_of_processes_give_what_one_core_does():
    bandit, table = router(), routing()
    expected = tr.sweep(bandit, table, values=[900, 1500], trials=2, jobs=1).to_dict()
    assert tr.sweep(bandit, table, values=[900, 1500], trials=2, jobs=2).to_dict() == expected
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster,
        Client(cluster) as client,
    ):
        assert tr.sweep(bandit, table, values=[900, 1500], trials=2, cluster=client).to_dict() == expected
        result = tr.backtest(bandit, table, trials=4, cluster=cluster.scheduler_address)
        assert result.to_dict() == tr.backtest(bandit, table, trials=4).to_dict()
        pids = [os.getpid(), *client.run(os.getpid).values()]
        sockets = [each for pid in pids for each in psutil.Process(pid).net_connections() if each.status == "LISTEN"]
        assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
        assert any(client.run(lambda: "tightrope.bandit.calls.replays" in __import__("sys").modules).values())


def test_a_cluster_of_one_thread_that_has_yet_to_start_does_the_work():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=0, threads_per_worker=1, processes=True, **options) as cluster,
        Client(cluster) as client,
    ):
        cluster.adapt(minimum=0, maximum=1, interval="50ms")
        assert len(set(trials.run(lambda _: get_worker().address, [(1,), (2,)], cluster=client))) == 1


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ImportError, match="'cluster' extra"):
        tr.backtest(router(), routing(), cluster=object())
