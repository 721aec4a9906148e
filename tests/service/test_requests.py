"""Requests that must be refused, with JSON that names the cause."""

import subprocess
import sys

import pytest

from tightrope.service import protocol
from tightrope.service.client import Client, ServiceError

JSON = {"Content-Type": "application/json"}
TOKEN = "a-token-for-this-test"
BAD_BODIES = [
    ("decide", "", "Invalid JSON"),
    ("decide", "[]", "should be an object"),
    ("decide", '{"contxt": {}}', "contxt: is not a known key"),
    ("decide", '{"context": {"size": NaN}}', "context.size: should be a finite number"),
    ("decide", '{"context": {"size": 1e999}}', "context.size: should be a finite number"),
    ("decide", '{"context": {"size": 1%s}}' % ("0" * 400), "context.size: should be a finite number"),
    ("decide", '{"context": {"size": 1e300}}', "'size' is infinite or beyond"),
    ("decide", '{"context": [1, "2"]}', "context.1: Input should be a valid number"),
    ("decide", '{"context": {"a": {"b": 1}}}', "context.a: should be"),
    ("decide", r'{"context": {"topic": "\ud800"}}', "Invalid JSON"),
    ("decide", b'{"id": "\xff"}', "Invalid JSON"),
    ("decide", '{"context": ' + "[" * 100_000, "recursion limit"),
    ("decide", '{"context": {"prompt": "%s"}}' % ("x" * 100_001), "at most 100,000 characters"),
    ("decide", '{"context": {"a": 1, "b": %s}}' % ([0] * 4096), "4,097 features are more than the limit of 4,096"),
    ("decide", '{"id": 99999999999999999999}', "id: should be text"),
    ("decide", '{"id": true}', "id: should be text"),
    ("decide", '{"among": ["smal"]}', "did you mean 'small'"),
    ("decide", '{"known": {"usd": [1]}}', "1 values for 2"),
    ("decide_many", '{"contexts": %s}' % ([[]] * 1001), "at most 1000 items"),
    ("decide_many", '{"contexts": [null, null], "ids": [7, "7"]}', "an id twice"),
    ("decide_many", '{"contexts": [null], "ids": []}', "ids has 0 entries for 1"),
    ("learn", '{"id": "open", "outcomes": {"usd": Infinity}}', "outcomes.usd: Input should be a finite number"),
    ("learn", '{"id": "open", "outcomes": {"usd": "1"}}', "outcomes.usd: Input should be a valid number"),
    ("learn", '{"id": "open", "outcomes": {"quality": 1, "usd": 1e308}}', "'usd'"),
    ("learn", '{"id": "open", "outcomes": {"qualty": 1}}', "did you mean 'quality'"),
    ("learn", '{"id": "open", "outcomes": {}}', "at least 1 item"),
    ("learn", '{"id": "open"}', "outcomes: Field required"),
    ("set_limit", '{"name": "usd", "limits": {"total": -1}}', "at least 0"),
    ("set_limit", '{"name": "usd", "limits": {"self": 1, "name": 2}}', "no 'self' to change"),
    ("add_action", '{"name": "small"}', "'small'"),
]


def test_bad_bodies_are_named_and_change_nothing(start):
    service = start()
    service.client.decide(id="open")
    before = service.client.status()
    for call, body, cause in BAD_BODIES:
        reply = service.http.post(call, content=body, headers=JSON)
        assert (reply.status_code, reply.json()["error"]) == (422, "invalid"), cause
        assert cause in reply.json()["message"]
    assert service.client.status() == before == start().client.status()


def test_a_large_body_is_refused_with_or_without_a_length(start):
    http = start().http
    for content in b" " * (protocol.MAX_BODY + 1), (b" " * 2**20 for _ in range(5)):
        reply = http.post("decide", content=content, headers=JSON)
        assert (reply.status_code, reply.json()["error"]) == (413, "too_large")


def test_unknown_addresses_get_json(start):
    service = start()
    assert "did you mean 'demo'" in service.http.get(f"{service.url}/v1/bandits/demos/status").json()["message"]
    for reply, status in (service.http.get("decide"), 405), (service.http.post("choose", json={}), 404):
        assert (reply.status_code, reply.json()["error"]) == (status, "unknown_request")


def test_a_web_page_cannot_spend(start):
    service = start()
    for headers, status in [
        (JSON | {"Origin": "https://other.example"}, 403),
        (JSON | {"Origin": "null"}, 403),
        (JSON | {"Host": "rebound.example"}, 403),
        (JSON | {"Host": "127.0.0.1.rebound.example"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({}, 415),
    ]:
        assert service.http.post("decide", content="{}", headers=headers).status_code == status
    assert service.http.get("status", headers={"Host": "rebound.example"}).status_code == 403
    for host in "localhost:8000", "[::1]:8000":
        assert service.http.get("status", headers={"Host": host}).json()["decisions"] == 0


def test_the_token_guards_all_but_health(start):
    service = start(token=TOKEN)
    for path in "/", "/docs", "/openapi.json", "/metrics", "/v1/bandits/demo/status":
        assert service.http.get(service.url + path).status_code == 401
        assert service.http.get(service.url + path, auth=("anyone", TOKEN)).status_code == 200
    assert service.http.get(f"{service.url}/health").status_code == 200
    assert service.http.post("decide", json={}, auth=("anyone", TOKEN)).status_code == 401
    for wrong in b"Bearer", b"Bearer \xff", b"Basic \xff!", f"Bearer {TOKEN}x".encode():
        assert service.http.get("status", headers={"Authorization": wrong}).status_code == 401
    with Client(service.url, "demo", token="wrong") as stranger, pytest.raises(ServiceError, match="token"):
        stranger.decide()
    service.client.decide()
    proxied = {"Host": "decisions.example", "Authorization": f"Bearer {TOKEN}"}
    assert service.http.get("status", headers=proxied).json()["decisions"] == 1


def test_schemathesis_finds_no_server_error(start, tmp_path):
    service = start()
    service.client.decide_many(4, ids=[0, 1, -1, "00"])  # ids that it is likely to try
    checks = "not_a_server_error,response_schema_conformance,status_code_conformance,content_type_conformance"
    command = [sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", "run"]
    command += [f"{service.url}/openapi.json", "--checks", checks, "--phases", "fuzzing", "-n", "6", "--seed", "0"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout
    assert "Tested: 21" in result.stdout
