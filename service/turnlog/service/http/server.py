"""The api role."""

import asyncio
import contextlib
import socket
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

import uvicorn

from turnlog.events.domain.errors import Misconfigured
from turnlog.service.app.backend import Backend
from turnlog.service.app.keys import Keys
from turnlog.service.app.status import Monitor
from turnlog.service.app.tokens import Tokens
from turnlog.service.http.app import create_app
from turnlog.service.http.context import Shared
from turnlog.service.http.identity import Authenticator, is_loopback


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The process has other roles, and stops them all in order."""
        yield


async def prepare_api(
    backend: Backend, stack: contextlib.AsyncExitStack
) -> Callable[[asyncio.Event], Coroutine[Any, Any, None]]:
    """Takes the port now, so that a caller who is told "ready" can connect."""
    settings = backend.settings
    authenticator = Authenticator(settings, Keys(backend.store.config), Tokens(backend.store.config))
    stack.push_async_callback(authenticator.close)
    if not is_loopback(settings.host) and not await authenticator.is_required():
        raise Misconfigured(
            f"anyone who reaches {settings.host} would be the local user. "
            "Make a key with `turnlog keys create OWNER`, or set up OIDC, or listen on 127.0.0.1"
        )
    try:
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        listener = stack.enter_context(
            socket.create_server((settings.host, settings.port), family=family, backlog=2048)
        )
    except OSError as error:
        raise Misconfigured(
            f"cannot listen on {settings.host}, port {settings.port}: {error.strerror}. See --port"
        ) from None
    # Accepted sockets inherit it. asyncio would not set it, as this socket's protocol is unnamed.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    toolkit = await backend.toolkit()

    async def serve(stop: asyncio.Event) -> None:
        stopping = asyncio.get_running_loop().create_future()
        app = create_app(Shared(backend, toolkit, authenticator, Monitor(backend), stopping))
        quiet: dict[str, Any] = {"log_config": None, "access_log": False, "server_header": False}
        patience = max(1, round(settings.drain_seconds))
        server = _Server(
            uvicorn.Config(
                app, lifespan="off", ws="none", timeout_graceful_shutdown=patience, timeout_keep_alive=75, **quiet
            )
        )

        async def stop_when_told() -> None:
            await stop.wait()
            stopping.set_result(None)
            server.should_exit = True

        stopper = asyncio.create_task(stop_when_told())
        try:
            await server.serve([listener])
        finally:
            stopper.cancel()
            await app.state.openai.unstored.close()

    return serve
