"""Kill the service at random moments under load, then compare it with what its clients were told.

python benchmarks/service_kills.py [KILLS]
"""

import random
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tightrope.service.client import Client
from tightrope.service.events import summary
from tightrope.service.store import Store

SPEC = """
actions = ["small", "medium", "large"]
horizon = 10_000_000
[[constraints]]
kind = "budget"
outcome = "usd"
total = 30_000_000
max_cost = 8
"""
# Early snapshots, so that some kills land in one.
SERVE = "import tightrope.cli, tightrope.service.keeper as k; k.SNAPSHOT_AFTER = 0.02; tightrope.cli.main()"


def work(client, seed, stop, told):
    """Decide, learn and cancel until stopped. Whole-number outcomes add up exactly in any order."""
    rng = random.Random(seed)
    while not stop.is_set():
        context = {"size": rng.random(), "topic": rng.choice("abc")}
        if rng.random() < 0.1:
            batch = client.decide_many([context] * 5)
            made = list(zip(batch.ids, batch.actions, batch.probabilities, strict=True))
        else:
            one = client.decide(context, id=rng.choice([None, f"{seed}-{rng.random()}"]))
            made = [(one.id, one.action, one.probability)]
        for id, action, probability in made:
            cancelled = rng.random() < 0.1
            outcomes = {} if cancelled else {"reward": rng.randint(0, 1), "usd": rng.randint(1, 8)}
            client.cancel(id) if cancelled else client.learn(id, outcomes)
            told.append((id, action, probability, outcomes, cancelled))


def run(folder, kills, clients=8, seed=0):
    """Return the number of decisions, of those lost or changed, and of those doubled; and whether the totals agree."""
    (folder / "demo.toml").write_text(SPEC)
    rng, stop, told = random.Random(seed), threading.Event(), []
    with socket.socket() as holder, ThreadPoolExecutor(clients) as pool:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))  # keeps the port from other programs between two servers
        port = holder.getsockname()[1]
        command = [sys.executable, "-c", SERVE, "serve", "demo.toml", "--state", "state", "--port", str(port)]
        client = Client(f"http://127.0.0.1:{port}", "demo", patience=120)
        server = subprocess.Popen(command, cwd=folder)
        try:
            workers = [pool.submit(work, client, number, stop, told) for number in range(clients)]
            for kill in range(kills):
                if kill % 10 == 9:
                    time.sleep(rng.uniform(0.5, 2))  # during start-up and recovery
                else:
                    client.status()
                    time.sleep(rng.uniform(0.2, 1.2))
                server.kill()
                server.wait()
                server = subprocess.Popen(command, cwd=folder)
            stop.set()
            for worker in workers:
                worker.result()
            status = client.status()
        finally:
            stop.set()
            server.kill()
            server.wait()
    store = Store(folder / "state" / "demo", read_only=True)
    stories = list(store.stories())
    store.close()
    keys = ("id", "action", "probability", "outcomes", "cancelled")
    logged = Counter(repr([summary(story)[key] for key in keys]) for story in stories)
    heard = Counter(repr([*fields, {k: float(v) for k, v in said.items()}, gone]) for *fields, said, gone in told)
    totals = {name: sum(row[3].get(name, 0) for row in told) for name in ("reward", "usd")}
    return {
        "decisions": len(told),
        "lost": (heard - logged).total(),
        "doubled": (logged - heard).total() + sum(len(story) > 2 for story in stories),
        "totals agree": status.totals == totals and status.constraints[0].level == totals["usd"] and not status.open,
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        kills = int(sys.argv[1]) if len(sys.argv) > 1 else 100
        print(f"{kills} kills:", run(Path(temporary), kills))
