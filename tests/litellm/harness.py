"""A service, mock providers and a LiteLLM proxy, each in a process of its own on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
MASTER_KEY = "sk-only-for-tests-on-loopback"

# LiteLLM must fetch nothing and report nothing.
OFFLINE = {
    f"LITELLM_LOCAL_{name}": "True"
    for name in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
} | {"LITELLM_TELEMETRY_DISABLED": "true", "HF_HUB_OFFLINE": "1", "LITELLM_MODE": "PRODUCTION"}


class Server:
    """A command that listens on the port that replaces PORT in it."""

    def __init__(self, command, health, log, workers=0, **variables):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.url, self.log = f"http://127.0.0.1:{port}", log
        self._command = [str(port if part == "PORT" else part) for part in command]
        self._health, self._workers = self.url + health, workers
        kept = {name: value for name, value in os.environ.items() if name not in ("TIGHTROPE_TOKEN", "DATABASE_URL")}
        self._variables = kept | OFFLINE | {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": ""} | variables

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self._command, env=self._variables, stdout=log, stderr=log, cwd=self.log.parent, start_new_session=True
            )
        return self

    def wait(self):
        def answers():
            log = self.log.read_text()
            assert self.process.poll() is None, log
            assert "] died" not in log, log  # a worker, which would be started again for ever
            with suppress(OSError), urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self._health):
                return log.count("Application startup complete") >= self._workers

        wait_for(answers, 600)
        return self

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    @contextmanager
    def running(self):
        try:
            yield self.start()
        finally:
            self.kill()


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)


def providers(folder):
    return Server([sys.executable, "-m", "tests.litellm.providers", "PORT"], "/health", folder / "providers.log")


def service(folder, specs):
    for name, spec in specs.items():
        (folder / f"{name}.toml").write_text(spec)
    command = [sys.executable, "-m", "tightrope", "serve", *(f"{name}.toml" for name in specs), "--state", "state"]
    return Server([*command, "--port", "PORT"], "/health", folder / "service.log")


def proxy(folder, config, workers=2, **variables):
    import yaml  # it comes with LiteLLM

    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    command = [Path(sys.executable).with_name("litellm"), "--config", "config.yaml", "--host", "127.0.0.1"]
    command += ["--port", "PORT", "--num_workers", workers, "--timeout_worker_healthcheck", 600]
    return Server(
        command, "/health/liveliness", folder / "proxy.log", workers, LITELLM_MASTER_KEY=MASTER_KEY, **variables
    )


def deployment(model_name, model, url, price, info=(), **parameters):
    """An output token costs four times the `price` of an input token."""
    prices = {"input_cost_per_token": price, "output_cost_per_token": 4 * price}
    return {
        "model_name": model_name,
        "litellm_params": {"model": model, "api_base": f"{url}/v1", "api_key": "none"} | prices | parameters,
        "model_info": {"max_input_tokens": 8_000, "max_output_tokens": 1_000} | dict(info),
    }
