"""Access control for the server."""

import hmac
import ipaddress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from woodlot.errors import InputError

TOKEN_VARIABLE, AUTH_PROXY_VARIABLE = "WOODLOT_SERVE_TOKEN", "WOODLOT_AUTH_PROXY"
_MIN_TOKEN_LENGTH = 16


@dataclass(frozen=True)
class AccessPolicy:
    """Raises InputError if it would let anyone on the network in."""

    host: str
    token: str = field(default="", repr=False)
    has_auth_proxy: bool = False
    """Whether something in front of the server authenticates its callers."""

    def __post_init__(self) -> None:
        advice = f"export {TOKEN_VARIABLE}=$(openssl rand -hex 32)"
        if self.token and (len(self.token) < _MIN_TOKEN_LENGTH or not self.token.isascii()):
            raise InputError(
                f"{TOKEN_VARIABLE} must have at least {_MIN_TOKEN_LENGTH} ASCII characters.\n"
                f"Make one with: {advice}"
            )
        if not (is_loopback(self.host) or self.token or self.has_auth_proxy):
            raise InputError(
                f'--host "{self.host}" lets other machines in, so callers need a token.\n'
                f"Run: {advice}\nIf a proxy or a platform in front of the server authenticates "
                f"them, give --auth-proxy, or set {AUTH_PROXY_VARIABLE}=1."
            )

    def check_request(self, headers: Headers, is_health_check: bool) -> Response | None:
        """Return an error response for `headers`, or None to admit the request."""
        if is_loopback(self.host) and not self.has_auth_proxy:
            # A web page can reach loopback, by a form or by a name that it points here.
            host = headers.get("host", "")
            if not is_loopback(_parse_hostname(host)):
                return _create_refusal(403, "The Host header is not a loopback address.")
            if headers.get("origin", f"http://{host}") != f"http://{host}":
                return _create_refusal(403, "The request comes from another site's page.")
        if self.token and not is_health_check:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            is_valid = hmac.compare_digest(token.strip().encode(), self.token.encode())
            if scheme.lower() != "bearer" or not is_valid:
                return _create_refusal(401, "Send the header Authorization: Bearer TOKEN.")
        return None


@dataclass(frozen=True)
class AccessMiddleware:
    app: ASGIApp
    policy: AccessPolicy
    health_route: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None
        if scope["type"] == "http":
            is_health_check = scope["path"] == self.health_route and scope["method"] != "POST"
            refusal = self.policy.check_request(Headers(scope=scope), is_health_check)
        await (refusal or self.app)(scope, receive, send)


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback address or localhost."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _parse_hostname(host_header: str) -> str:
    try:
        return urlsplit(f"//{host_header}").hostname or ""
    except ValueError:
        return ""


def _create_refusal(status: int, message: str) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"error": message}, status, headers)
