"""Who may ask."""

import base64
import ipaddress
import secrets
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Receive, Scope, Send

from tightrope.service.errors import Refusal


class Auth:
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
