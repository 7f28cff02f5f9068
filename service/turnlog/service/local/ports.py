"""Loopback ports."""

import errno
import random
import socket

from turnlog.service.local.errors import LocalServerError

LOOPBACK = "127.0.0.1"

# Below the range that systems give to outgoing connections, one of which could take the port of a restarting server.
_CANDIDATES = range(20000, 32000)
_handed_out: set[int] = set()


def _bind_error(port: int) -> OSError | None:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, port))
        except OSError as error:
            return error
    return None


def free_port() -> int:
    """A loopback port that is free now and that this process has not been given before."""
    # Not the shared generator: processes that seed it alike would choose alike.
    for port in random.SystemRandom().sample(_CANDIDATES, 500):
        if port not in _handed_out and _bind_error(port) is None:
            _handed_out.add(port)
            return port
    raise LocalServerError(f"No port is free on {LOOPBACK} between {_CANDIDATES.start} and {_CANDIDATES.stop}.")


def require_free(port: int, server: str, flag: str) -> None:
    if not 0 < port < 65536:
        raise LocalServerError(f"{port} is not a port for {server}. Give {flag} a number from 1 to 65535.")
    error = _bind_error(port)
    if error is None:
        return
    if error.errno == errno.EADDRINUSE:
        raise LocalServerError(
            f"Port {port} is in use, so {server} cannot start. Stop what listens there, or choose another with {flag}."
        )
    raise LocalServerError(f"{server} cannot use port {port}: {error.strerror}. Choose another with {flag}.")


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((LOOPBACK, port)) == 0
