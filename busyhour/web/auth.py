"""Authentication of requests, and the security headers of responses."""

import hmac
import ipaddress

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from busyhour.consumers.viewer.settings import ViewerSettings
from busyhour.stream.errors import InputError, Setting

MIN_TOKEN_LENGTH = 16
_PUBLIC_PATHS = ("/", "/healthz", "/readyz")
_SECURITY_HEADERS = {
    # The hash is that of the one script inside index.html.
    "content-security-policy": (
        "default-src 'self'; "
        "script-src 'self' 'sha256-+F1V76f1Km6z2rCEnPn6UT1H9mOVhSteygkuQvaO1EE='; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
}


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback address."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def load_required_token(settings: ViewerSettings, host: str) -> str | None:
    """Return the token in `settings`. It may be None only if `host` is a loopback address."""
    if settings.token_file:
        try:
            token = settings.token_file.read_text("utf-8-sig").strip()
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read the token in {settings.token_file}: {error}") from None
    elif settings.token:
        token = settings.token.get_secret_value().strip()
    elif is_loopback(host):
        return None
    else:
        raise InputError(
            t"listening on {host} would expose your series to the network: set a token in "
            t"BUSYHOUR_VIEWER__TOKEN or {Setting('token_file')}, such as the output of "
            t"`openssl rand -hex 24`"
        )
    if len(token) < MIN_TOKEN_LENGTH or not (token.isascii() and token.isprintable()):
        raise InputError(f"the token must be at least {MIN_TOKEN_LENGTH} ASCII characters")
    return token


class AuthMiddleware:
    """Rejects unauthorized requests, and adds security headers to every response.

    Args:
        app: The application to wrap.
        token: The bearer token to require; None accepts only requests addressed to loopback.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_SECURITY_HEADERS)
                headers.setdefault("cache-control", "no-cache" if is_public else "no-store")
            await send(message)

        path = scope.get("path", "/")
        is_public = path in _PUBLIC_PATHS or path.startswith("/static/")
        rejection = None if is_public else self._check_authorization(Headers(scope=scope))
        await (rejection or self._app)(scope, receive, send_with_headers)

    def _check_authorization(self, headers: Headers) -> JSONResponse | None:
        if self._token is None:
            # Check the Host header, to prevent DNS rebinding.
            host = headers.get("host", "")
            if is_loopback(host) or is_loopback(host.rpartition(":")[0]):
                return None
            detail = "with no token set, the viewer answers only as localhost"
            return JSONResponse({"detail": detail}, 403)
        scheme, _, request_token = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and hmac.compare_digest(
            request_token.encode(), self._token.encode()
        ):
            return None
        detail = "send the viewer's token as `Authorization: Bearer TOKEN`"
        return JSONResponse({"detail": detail}, 401, {"www-authenticate": "Bearer"})
