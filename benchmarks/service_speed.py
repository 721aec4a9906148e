"""Durable decisions beside empty endpoints, and one bandit's p99 while another refits. It needs Linux and wrk.

    python -m benchmarks.service_speed [--rounds 3] [--seconds 2] [--only rates|isolation|restarts]

Short runs alternate, so that a change in the machine's load falls on each alike. The state goes in the temporary
folder, which TMPDIR should put on the disk that you mean to measure.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from benchmarks import postgres
from tightrope.service.client import Client

SPEC = """
actions = ["small", "medium", "large"]
maximize = "quality"
horizon = 100_000_000
[[constraints]]
kind = "budget"
outcome = "usd"
total = 100_000_000
max_cost = 1
"""
CONTEXT = {"topic": "math", "tokens": 212, "turns": 3, "has_code": False}
SERVE = "import tightrope.cli; tightrope.cli.main()"
# The service's own app, whose route gets its reply at once: no bandit, no thread and no log.
EMPTY = """
import tightrope.cli, tightrope.service.worker
async def empty(self, job):
    return 200, b"{}"
tightrope.service.worker.Worker.run = empty
tightrope.cli.main()
"""
# The least that FastAPI can do. It does not read the request.
BARE = """
import sys, fastapi
from tightrope.service.server import listen, web_server
app = fastapi.FastAPI(openapi_url=None)
@app.post("/v1/bandits/demo/decide")
async def empty():
    return fastapi.Response(b"{}", media_type="application/json")
listener = listen("127.0.0.1", 0)
print(f"http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
web_server(app).run([listener])
"""
LOAD = """
wrk.method, wrk.body, wrk.headers["Content-Type"] = "POST", [[%s]], "application/json"
done = function(summary, latency)
  local failed = summary.errors.status + summary.errors.read + summary.errors.write + summary.errors.timeout
  print(summary.requests / summary.duration * 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3, failed)
end
"""
KEYS = """
local start, count = tostring(os.time()), 0
request = function()
  count = count + 1
  wrk.headers["Idempotency-Key"] = string.format("%s-%09d", start, count)
  return wrk.format()
end
"""
PIDS = {}  # of the servers, by address


@contextmanager
def running(folder, code, state):
    """A server's address, for as long as it runs."""
    command = [sys.executable, "-c", code, "serve", "demo.toml", "heavy.toml", "--state", state, "--port", "0"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE) as server:
        try:
            url = next(line for line in server.stderr if b"http://" in line).decode().split()[-1]
            PIDS[url] = server.pid
            yield url
        finally:
            server.kill()


def cpu_seconds(url):
    user, system = Path(f"/proc/{PIDS[url]}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def load(url, script, connections, seconds):
    """Requests a second, their p50 and p99 in ms, and the server's CPU time for each in µs."""
    before = cpu_seconds(url)
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", script, f"{url}/v1/bandits/demo/decide"]
    last = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[-1]
    *figures, failed = map(float, last.split())
    assert not failed, f"{failed:.0f} requests failed"
    return *figures, (cpu_seconds(url) - before) / (figures[0] * seconds) * 1e6


def rates(folder, urls, rounds, seconds):
    print(f"{'':12}{'key':>4}{'clients':>8}{'a second':>10}{'of empty':>10}{'p50 ms':>8}{'p99 ms':>8}{'CPU µs':>8}")
    for connections, script, length in (64, "plain.lua", seconds), (64, "keys.lua", seconds), (1, "keys.lua", 1):
        runs = {name: [] for name in urls}
        for _ in range(rounds):
            for name, url in urls.items():
                runs[name].append(load(url, folder / script, connections, length))
        for name, results in runs.items():
            rate, p50, p99, cpu = map(median, zip(*results, strict=True))
            share = median(ours[0] / theirs[0] for ours, theirs in zip(results, runs["empty"], strict=True))
            key = "yes" if script == "keys.lua" else "no"
            print(f"{name:12}{key:>4}{connections:8}{rate:10,.0f}{share:10.0%}{p50:8.2f}{p99:8.2f}{cpu:8.0f}")


@contextmanager
def refitting(url, waits):
    """Keep the other bandit learning from 1,536-number embeddings, and note how long each of its rounds takes."""
    rng, stop = random.Random(0), threading.Event()
    vectors = [[round(rng.gauss(0, 0.025), 8) for _ in range(1536)] for _ in range(400)]
    texts = [json.dumps({"embedding": vector}) for vector in vectors]  # beforehand, to leave the cores to the server

    def post(call, body):
        headers = {"Content-Type": "application/json"}
        with urllib.request.urlopen(
            urllib.request.Request(f"{url}/v1/bandits/heavy/{call}", body.encode(), headers)
        ) as r:
            return json.load(r)

    def work():
        while not stop.is_set():
            rows, began = rng.sample(range(len(vectors)), 4), time.perf_counter()
            ids = post("decide_many", f'{{"contexts": [{",".join(texts[row] for row in rows)}]}}')["ids"]
            outcomes = {"quality": [float(vectors[row][0] > 0) for row in rows], "usd": [0.5] * len(rows)}
            post("learn_many", json.dumps({"ids": ids, "outcomes": outcomes}))
            waits.append(time.perf_counter() - began)

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield thread
    finally:
        stop.set()
        thread.join()


def isolation(folder, name, url, rounds, seconds):
    with refitting(url, first := []) as thread:  # past any compiling
        while len(first) < 30 and thread.is_alive():
            time.sleep(0.1)
    for connections in 64, 8:
        alone, beside, waits = [], [], []
        for _ in range(rounds):
            alone.append(load(url, folder / "plain.lua", connections, seconds)[2])
            with refitting(url, waits):
                beside.append(load(url, folder / "plain.lua", connections, seconds)[2])
        print(
            f"{name}, {connections} clients: p99 {median(alone):.1f} ms alone, and {median(beside):.1f} ms beside a "
            f"bandit that learned {4 * len(waits):,} embeddings, whose longest round took {max(waits) * 1e3:,.0f} ms"
        )


def restarts(folder):
    """Each server is killed, so the next one has to replay the end of the log."""
    made = 0
    for size in (10_000, 100_000, None):
        began = time.perf_counter()
        with running(folder, SERVE, "restarts") as url, Client(url, "demo") as client:
            client.decide(CONTEXT)
            print(f"Start to first decision, {2 * made:,} events in the log: {time.perf_counter() - began:.1f} s")
            began, before = time.perf_counter(), made
            while size and made < size:
                client.learn_many(client.decide_many([CONTEXT] * 1000), quality=[1] * 1000, usd=[0.5] * 1000)
                made += 1000
            if size:
                print(
                    f"Decided and learned in batches: {(made - before) / (time.perf_counter() - began):,.0f} a second"
                )


def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the servers are stopped
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=2)
    parser.add_argument("--only", choices=["rates", "isolation", "restarts"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, ExitStack() as stack:
        folder, script = Path(temporary), LOAD % json.dumps({"context": CONTEXT})
        for name, text in {
            "demo.toml": SPEC,
            "heavy.toml": SPEC,
            "plain.lua": script,
            "keys.lua": script + KEYS,
        }.items():
            (folder / name).write_text(text)
        if options.only == "restarts":
            return restarts(folder)
        states = {"SQLite": "state", "PostgreSQL": stack.enter_context(postgres.cluster()).url()}
        urls = {name: stack.enter_context(running(folder, SERVE, state)) for name, state in states.items()}
        for url in urls.values():
            with Client(url, "demo", patience=300) as client:
                client.learn(client.decide(CONTEXT), quality=1, usd=0.5)  # a first run compiles
        if options.only != "isolation":
            with running(folder, BARE, "none") as bare, running(folder, EMPTY, "empty") as empty:
                rates(folder, {"bare": bare, "empty": empty} | urls, options.rounds, options.seconds)
        if options.only != "rates":
            isolation(folder, "SQLite", urls["SQLite"], options.rounds, options.seconds)
        return None


if __name__ == "__main__":
    main()
