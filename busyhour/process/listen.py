"""Parses and binds the address of a command's HTTP server."""

import os
import socket

from busyhour.stream.errors import InputError, Setting


def parse_listen(text: str) -> tuple[str, int]:
    """Return the host and port in `text`: HOST:PORT, or [HOST]:PORT for IPv6.

    An empty host means the loopback address.
    """
    host, _, port = text.strip().rpartition(":")
    if not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) < 2**16):
        raise InputError(
            t"{Setting('listen')} must be HOST:PORT, such as 127.0.0.1:8050, not {text!r}"
        )
    return host.strip("[]") or "127.0.0.1", int(port)


def bind_listener(text: str) -> socket.socket:
    """Return a socket that listens on the address in `text`. Port 0 selects a free port."""
    host, port = parse_listen(text)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise InputError(
            t"cannot listen on {text} ({cause}): choose another {Setting('listen')}"
        ) from None
    # Accepted sockets inherit this. Without it, each small response waits 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
