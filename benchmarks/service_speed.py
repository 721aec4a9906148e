"""Durable decisions a second, beside an empty endpoint on the same FastAPI and uvicorn. It needs wrk.

    python benchmarks/service_speed.py [--rounds 5] [--seconds 3] [--folder DIR]

Short runs alternate, so that a change in the machine's load falls on each alike. The state goes under --folder, which
should be on the disk that you mean to measure.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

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
EMPTY = """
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


@contextmanager
def running(folder, code, *arguments):
    """A server's address, for as long as it runs."""
    with subprocess.Popen([sys.executable, "-c", code, *arguments], cwd=folder, stderr=subprocess.PIPE) as server:
        try:
            yield next(line for line in server.stderr if b"http://" in line).decode().split()[-1]
        finally:
            server.kill()


def service(folder):
    command = ["serve", "demo.toml", "--state", "state", "--port", "0"]
    return running(folder, "import tightrope.cli; tightrope.cli.main()", *command)


def load(url, script, connections, seconds):
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", script, f"{url}/v1/bandits/demo/decide"]
    last = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[-1]
    *figures, failed = map(float, last.split())
    assert not failed, f"{failed:.0f} requests failed"
    return figures


def compare(folder, empty, durable, rounds, seconds):
    (folder / "plain.lua").write_text(LOAD % json.dumps({"context": CONTEXT}))
    (folder / "keys.lua").write_text(LOAD % json.dumps({"context": CONTEXT}) + KEYS)
    cases = {"empty": (empty, "plain.lua"), "decide": (durable, "plain.lua"), "decide, keyed": (durable, "keys.lua")}
    print(f"{'':14}{'clients':>8}{'a second':>10}{'of empty':>10}{'p50 ms':>8}{'p99 ms':>8}")
    for connections in (64, 1):
        runs = {name: [] for name in cases}
        for _ in range(rounds):
            for name, (url, script) in cases.items():
                runs[name].append(load(url, folder / script, connections, seconds))
        for name, results in runs.items():
            rate, p50, p99 = map(median, zip(*results, strict=True))
            share = median(ours[0] / theirs[0] for ours, theirs in zip(results, runs["empty"], strict=True))
            print(f"{name:14}{connections:8}{rate:10,.0f}{share:10.0%}{p50:8.2f}{p99:8.2f}")


def time_client(client):
    began = time.perf_counter()
    for _ in range(500):
        client.learn(client.decide(CONTEXT), quality=1, usd=0.5)
    print(f"Client, decide and learn: {(time.perf_counter() - began) / 500 * 1e6:,.0f} µs")
    began = time.perf_counter()
    for _ in range(20):
        client.learn_many(client.decide_many([CONTEXT] * 1000), quality=[1] * 1000, usd=[0.5] * 1000)
    print(f"Client, in batches of 1,000: {(time.perf_counter() - began) / 20_000 * 1e6:,.0f} µs a decision")


def time_restarts(folder):
    """Each server is killed, so the next one has to replay the end of the log."""
    (folder / "demo.toml").write_text(SPEC)
    made = 0
    for size in (10_000, 100_000, 1_000_000, None):
        began = time.perf_counter()
        with service(folder) as url, Client(url, "demo") as client:
            client.decide(CONTEXT)
            print(f"Start to first decision, {2 * made:,} events in the log: {time.perf_counter() - began:.1f} s")
            while size and made < size:
                client.learn_many(client.decide_many([CONTEXT] * 1000), quality=[1] * 1000, usd=[0.5] * 1000)
                made += 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=Path.cwd())
    parser.add_argument("--restarts", action="store_true", help="time restarts as the log grows, instead")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder.resolve()) as temporary:
        folder = Path(temporary)
        if options.restarts:
            return time_restarts(folder)
        (folder / "demo.toml").write_text(SPEC)
        with running(folder, EMPTY) as empty, service(folder) as durable, Client(durable, "demo") as client:
            client.learn(client.decide(CONTEXT), quality=1, usd=0.5)  # a first run compiles
            time_client(client)
            return compare(folder, empty, durable, options.rounds, options.seconds)


if __name__ == "__main__":
    main()
