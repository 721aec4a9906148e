"""Who may ask, and how a refusal is written."""

import base64
import ipaddress
import secrets
from functools import lru_cache
from urllib.parse import urlsplit

from pydantic_core import to_json
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send


class Refusal(Exception):
    """A request that is turned down: its HTTP status, a code for programs and a message for people."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.body = to_json({"error": code, "message": message})

    def response(self) -> Response:
        response = Response(self.body, self.status, media_type="application/json")
        if self.status == 401:
            response.headers.append("WWW-Authenticate", "Bearer")
            response.headers.append("WWW-Authenticate", 'Basic realm="tightrope"')
        if self.status == 503:
            response.headers["Retry-After"] = "1"
        return response


class Guards:
    """Middleware that checks the token, or else the host, and keeps other sites' pages from changing anything."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app = app
        self.token = token.encode() if token else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self.app
        if scope["type"] == "http":
            try:
                self._check(scope["method"], scope["path"], dict(scope["headers"]))
            except Refusal as refusal:
                app = refusal.response()
        await app(scope, receive, send)

    def _check(self, method: str, path: str, headers: dict[bytes, bytes]) -> None:
        if self.token is None:
            # A page can point its own domain at 127.0.0.1, and would then count as the same site.
            if not _names_loopback(headers.get(b"host", b"localhost")):
                raise Refusal(403, "forbidden", "without a token, Host must be localhost or a loopback address")
        elif path != "/health" and not secrets.compare_digest(_offered_token(method, headers), self.token):
            raise Refusal(401, "unauthorized", "send the server's token as 'Authorization: Bearer TOKEN'")
        # Browsers put an Origin on every POST, and none of this server's own pages sends one.
        if method != "GET" and b"origin" in headers:
            raise Refusal(403, "forbidden", "a request from a web page (one with an Origin header) can change nothing")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@lru_cache(maxsize=64)
def _names_loopback(header: bytes) -> bool:
    try:
        return is_loopback(urlsplit(f"//{header.decode()}").hostname or "")
    except ValueError:
        return False


def _offered_token(method: str, headers: dict[bytes, bytes]) -> bytes:
    scheme, _, credentials = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"bearer":
        return credentials.strip()
    # A browser can only give the token as a password. It then attaches it to any site's requests, so it only reads.
    if scheme.lower() == b"basic" and method == "GET":
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            pass
    return b""
