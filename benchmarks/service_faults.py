"""Break the service under load, then compare its log with what its clients were told.

    python -m benchmarks.service_faults [--faults 100] [--sqlite]

Three replicas share a PostgreSQL, and 64 clients race for a budget that runs out and is topped up again and again. Each
try of a request goes to a random replica, as through a load balancer. With --sqlite, one server is killed.
"""

import argparse
import asyncio
import itertools
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import aiohttp
import psycopg

from benchmarks import postgres
from tightrope.service.storage import open_state

MAX_COST, TOP_UP = 8, 400
SPEC = f"""
actions = ["small", "medium", "large"]
horizon = 100_000
[[constraints]]
kind = "budget"
outcome = "usd"
total = {TOP_UP}
max_cost = {MAX_COST}
"""
# Early snapshots, so that some faults land in one.
SERVE = "import tightrope.cli, tightrope.service.runner as r; r.SNAPSHOT_AFTER = 0.1; tightrope.cli.main()"
FAULTS = ["freeze", "kill", "cut", "restart", "cut"]
HOLDER = (
    "SELECT application_name FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory' AND granted"
)


class Relay:
    """Stands between the replicas and PostgreSQL, so that connections can be cut."""

    def __init__(self, port):
        self.port, self.to_cut = port, None

    async def connect(self, reader, writer):
        with closing(writer), suppress(OSError):
            from_database, to_database = await asyncio.open_connection("127.0.0.1", self.port)
            await asyncio.gather(self.copy(reader, to_database), self.copy(from_database, writer))

    async def copy(self, reader, writer):
        with closing(writer):
            while data := await reader.read(1 << 16):
                if self.to_cut and self.to_cut in data:
                    self.to_cut = None
                    return
                writer.write(data)


class Trial:
    def __init__(self, folder, cluster, seed):
        self.folder, self.cluster, self.rng = folder, cluster, random.Random(seed)
        self.ports = [postgres.free_port() for _ in range(3 if cluster else 1)]
        self.servers, self.keys, self.stopping = {}, itertools.count(), False
        self.told, self.refusals, self.total = [], 0, TOP_UP
        self.newest_answered = 0.0  # when the latest try that got an answer was sent
        self.resumed = defaultdict(list)

    def start(self, port):
        state = f"{self.cluster.url(self.relay_port)}?application_name={port}" if self.cluster else "state"
        command = [sys.executable, "-c", SERVE, "serve", "demo.toml", "--state", state, "--port", str(port)]
        with (self.folder / "servers.log").open("a") as log:
            self.servers[port] = subprocess.Popen(command, cwd=self.folder, stderr=log)

    async def healthy(self, port):
        deadline, starts = time.monotonic() + 300, 0  # a first start compiles
        while time.monotonic() < deadline and starts < 3:
            if self.servers[port].poll() is not None:  # it lost the database while it was starting
                self.start(port)
                starts += 1
            with suppress(aiohttp.ClientError, TimeoutError):
                async with self.http.get(f"http://127.0.0.1:{port}/health") as reply:
                    if reply.ok:
                        return
            await asyncio.sleep(0.05)
        raise TimeoutError((self.folder / "servers.log").read_text()[-2000:])

    async def call(self, name, /, **body):
        """Repeat a request under one key until some replica answers it."""
        headers = {"Idempotency-Key": str(next(self.keys))}
        while True:
            url, sent = f"http://127.0.0.1:{self.rng.choice(self.ports)}/v1/bandits/demo/{name}", time.monotonic()
            with suppress(aiohttp.ClientError, TimeoutError):
                async with self.http.post(url, json=body, headers=headers) as reply:
                    answer = await reply.json()
                if reply.status != 503:
                    assert reply.status in (200, 409), answer
                    self.newest_answered = max(self.newest_answered, sent)
                    return answer
            await asyncio.sleep(0.1)

    async def client(self, number):
        """Decide, learn and cancel until stopped. Whole-number outcomes add up exactly in any order."""
        rng = self.rng
        while not self.stopping:
            context = {"size": rng.random(), "topic": rng.choice("abc")}
            if rng.random() < 0.1:
                reply = await self.call("decide_many", contexts=[context] * 3)
                made = list(zip(reply.get("ids", ()), reply.get("actions", ()), strict=True))
            else:
                reply = await self.call("decide", context=context, id=rng.choice([None, f"{number}-{rng.random()}"]))
                made = [(reply["id"], reply["action"])] if "id" in reply else []
            self.refusals += not made
            for id, action in made:
                if rng.random() < 0.1:
                    await self.call("cancel", id=id)
                    self.told.append((id, action, None, None))
                else:
                    reward, usd = rng.randint(0, 1), rng.randint(1, MAX_COST)
                    await self.call("learn", id=id, outcomes={"reward": reward, "usd": usd})
                    self.told.append((id, action, reward, usd))
            await asyncio.sleep(rng.uniform(0, 0.4))

    async def top_up(self):
        while not self.stopping:
            refusals = self.refusals
            await asyncio.sleep(0.1)
            if self.refusals > refusals:
                self.total += TOP_UP
                await self.call("set_limit", name="usd", limits={"total": self.total})

    async def stop_the_writer(self):
        """Freeze a replica at a moment when it holds the lock."""
        async with await psycopg.AsyncConnection.connect(self.cluster.url(), autocommit=True) as database:

            async def holders():
                return [int(name) for (name,) in await (await database.execute(HOLDER)).fetchall()]

            while True:
                for port in await holders():
                    self.servers[port].send_signal(signal.SIGSTOP)
                    await asyncio.sleep(0.05)  # a commit that it had sent may still release the lock
                    if await holders() == [port]:
                        return port
                    self.servers[port].send_signal(signal.SIGCONT)

    async def fault(self, kind):
        port = None
        if kind == "cut":  # before the events arrive, at the commit, or at the news that it succeeded
            self.relay.to_cut = self.rng.choice([b"COPY", b"COMMIT", b"C\0\0\0\x0bCOMMIT"])
            while self.relay.to_cut:
                await asyncio.sleep(0.01)
        elif kind == "restart":
            await asyncio.to_thread(self.cluster.stop, self.rng.choice(["immediate", "fast"]))
            await asyncio.to_thread(self.cluster.start)
        else:
            port = await self.stop_the_writer() if self.cluster else self.ports[0]
        began = time.monotonic()
        if kind == "kill":
            self.servers[port].kill()
            self.servers[port].wait()
            self.start(port)
        while self.newest_answered < began:
            assert time.monotonic() - began < 300, (self.folder / "servers.log").read_text()[-2000:]
            await asyncio.sleep(0.01)
        self.resumed[kind].append(time.monotonic() - began)
        if kind == "freeze":
            self.servers[port].send_signal(signal.SIGCONT)

    async def break_things(self, faults):
        try:
            for kind in itertools.islice(itertools.cycle(FAULTS if self.cluster else ["kill"]), faults):
                await asyncio.sleep(self.rng.uniform(0.1, 0.3) * (1 if self.cluster else 3))
                if kind in ("kill", "freeze"):
                    await asyncio.gather(*map(self.healthy, self.ports))
                await self.fault(kind)
        finally:
            self.stopping = True

    async def run(self, faults, clients):
        """Return each replica's last status."""
        (self.folder / "demo.toml").write_text(SPEC)
        if self.cluster:
            self.relay = Relay(self.cluster.port)
            listener = await asyncio.start_server(self.relay.connect, "127.0.0.1", 0)
            self.relay_port = listener.sockets[0].getsockname()[1]
        timeout, connector = aiohttp.ClientTimeout(1), aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(timeout=timeout, connector=connector) as self.http:
            try:
                for port in self.ports:
                    self.start(port)
                await asyncio.gather(*map(self.healthy, self.ports))
                await asyncio.gather(self.break_things(faults), self.top_up(), *map(self.client, range(clients)))
                await asyncio.gather(*map(self.healthy, self.ports))
                urls = [f"http://127.0.0.1:{port}/v1/bandits/demo/status" for port in self.ports]
                return [await (await self.http.get(url, timeout=aiohttp.ClientTimeout(60))).json() for url in urls]
            finally:
                for server in self.servers.values():
                    server.kill()
                    server.wait()
                await asyncio.sleep(0.1)  # for the relay to see them go


def audit(events):
    """What the log says of each decision, and how many were made past the total. It uses nothing of the bandit."""
    records, total, used, overspent, repeated = {}, TOP_UP, 0, 0, 0
    for event in events:
        body = event.body
        if event.kind == "set_limit":
            total = body["limits"]["total"]
        elif body.get("id") is None:
            continue
        elif event.kind == "decide":
            repeated += body["id"] in records
            records[body["id"]], used = (body["id"], body["action"]), used + MAX_COST
            overspent += used > total
        else:
            outcomes = body.get("outcomes", {})
            records[body["id"]] += outcomes.get("reward"), outcomes.get("usd")
            used += outcomes.get("usd", 0) - MAX_COST
    return Counter(records.values()), overspent, repeated


def run(folder, cluster, faults, clients=64, seed=0):
    """The counts of decisions and of what went wrong, and the longest wait for an answer after each kind of fault."""
    trial = Trial(folder, cluster, seed)
    statuses = asyncio.run(trial.run(faults, clients))
    with closing(open_state(cluster.url() if cluster else folder / "state").open("demo", read_only=True)) as store:
        logged, overspent, repeated = audit(store.events(0))
    heard = Counter(trial.told)
    totals = {"reward": sum(row[2] or 0 for row in heard), "usd": sum(row[3] or 0 for row in heard)}
    last = statuses[0]
    return {
        "decisions": heard.total(),
        "refusals": trial.refusals,
        "lost": (heard - logged).total(),
        "doubled": (logged - heard).total() + repeated,
        "overspent": overspent,
        "totals agree": (last["totals"], last["constraints"][0]["level"], last["open"]) == (totals, totals["usd"], 0),
        "replicas agree": all(status == last for status in statuses),
        "password shown": postgres.PASSWORD in (folder / "servers.log").read_text(),
        "faults, longest wait": {kind: (len(waits), round(max(waits), 2)) for kind, waits in trial.resumed.items()},
    }


def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the servers are stopped
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--sqlite", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        cluster = None if options.sqlite else stack.enter_context(postgres.cluster())
        for name, value in run(Path(folder), cluster, options.faults).items():
            print(f"{name}: {value}")


if __name__ == "__main__":
    main()
