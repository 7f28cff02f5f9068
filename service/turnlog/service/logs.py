"""Logging for the `turnlog` command: readable on a terminal, JSON elsewhere, and always on stderr."""

import contextlib
import logging
import sys
from typing import Any

import structlog

from turnlog.events.tasks import described

# These quote request bodies or query strings, or repeat on every retry what turnlog says once.
_SILENCED = (
    "opensearch",
    "aiokafka",
    "httpx",
    "httpcore",
    "openai",
    "uvicorn.access",
    "pdfminer",
    "huggingface_hub",
    "mcp",
)


class _Printer(structlog.PrintLogger):
    """A line that cannot be written, as on a full disk, is lost. It must not fail the work that it describes."""

    def msg(self, message: str) -> None:
        with contextlib.suppress(OSError):
            super().msg(message)

    debug = info = warning = error = critical = msg


class _Forwarder(logging.Handler):
    """Other libraries' records, without their arguments or an exception's message: either may hold user's text."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        message = str(record.msg).strip().partition("\n")[0]
        level = "error" if record.levelno >= logging.ERROR else "warning"
        getattr(structlog.get_logger(), level)(message, source=record.name, **(described(error) if error else {}))


def configure_logging(level: str) -> None:
    on_terminal = sys.stderr.isatty()
    processors: list[Any] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="%H:%M:%S" if on_terminal else "iso", utc=not on_terminal),
        structlog.dev.ConsoleRenderer() if on_terminal else structlog.processors.JSONRenderer(),
    ]
    structlog.configure(
        processors,
        wrapper_class=structlog.make_filtering_bound_logger(getattr(logging, level.upper())),
        logger_factory=lambda *_: _Printer(sys.stderr),
    )
    logging.basicConfig(handlers=[_Forwarder()], level=logging.WARNING, force=True)
    for name in _SILENCED:
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
