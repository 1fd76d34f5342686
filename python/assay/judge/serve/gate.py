"""Turns away requests without the token, those that a web page sends, and those that are too large."""

import base64
import hmac
import ipaddress
import time
from contextlib import suppress

from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from assay.judge.serve.protocol import timestamp

MAX_BODY_BYTES = 2**21
MAX_BATCH_BODY_BYTES = 2**25


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def refusal(status: int, message: str, code: str = "VALIDATION_ERROR") -> JSONResponse:
    """KernelGYM has two forms of an error, and this has the fields of both."""
    headers = {"X-Error-Code": code} | {401: {"WWW-Authenticate": "Basic"}, 429: {"Retry-After": "5"}}.get(status, {})
    body = {
        "error": code,
        "message": message,
        "detail": message,
        "error_code": code,
        "timestamp": timestamp(time.time()),
    }
    return JSONResponse(body, status, headers)


class Gate:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    def _has_token(self, request: Request, token: str) -> bool:
        """As a bearer token, or as the password of basic authentication, which fits in a URL."""
        scheme, _, value = request.headers.get("authorization", "").partition(" ")
        with suppress(ValueError):
            given = base64.b64decode(value).partition(b":")[2] if scheme.lower() == "basic" else value.encode()
            return hmac.compare_digest(given, token.encode())
        return False

    def _refusal_of(self, request: Request) -> JSONResponse | None:
        headers = request.headers
        if self._token and not self._has_token(request, self._token):
            return refusal(401, "this server needs its token, as 'Authorization: Bearer TOKEN'")
        # A page whose own name was made to point here would pass for this server's.
        if not self._token and not is_loopback(request.url.hostname or ""):
            return refusal(403, "without a token, this server answers only to localhost and loopback addresses")
        if request.method not in ("GET", "HEAD") and ("origin" in headers or "sec-fetch-site" in headers):
            return refusal(403, "a web page may not submit or cancel tasks")
        if request.method != "POST":
            return None
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            return refusal(415, "the body must be sent as application/json")
        if "content-length" not in headers or "transfer-encoding" in headers:
            return refusal(411, "the request must state its Content-Length")
        limit = MAX_BATCH_BODY_BYTES if request.url.path.endswith("/batch") else MAX_BODY_BYTES
        if int(headers["content-length"]) > limit:
            return refusal(413, f"the body is larger than {limit} bytes")
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = self._refusal_of(Request(scope)) if scope["type"] == "http" else None
        await (response or self._app)(scope, receive, send)
