"""What a command that keeps running holds: its local servers, and the signals that stop it."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turnlog.service.local import RunningServers
    from turnlog.service.settings import Settings

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def own_servers(settings: "Settings", *, short_lived: bool = False) -> Iterator[tuple["Settings", "RunningServers"]]:
    """Runs whichever server has no address, and gives the settings with both."""
    from turnlog.service.local import RunningServers, local_servers
    from turnlog.service.local.conda import QUICK_START

    if settings.kafka and settings.opensearch:
        yield settings, RunningServers(settings.kafka, settings.opensearch)
        return
    with local_servers(
        settings.home,
        kafka_port=None if settings.kafka else settings.kafka_port,
        opensearch_port=None if settings.opensearch else settings.opensearch_port,
        jvm_options=QUICK_START if short_lived else (),
    ) as servers:
        found = {"kafka": settings.kafka or servers.kafka, "opensearch": settings.opensearch or servers.opensearch}
        yield settings.model_copy(update=found), servers


def stop_signals() -> list[signal.Signals]:
    """Under nohup, a hang-up stays ignored."""
    return [each for each in _STOP_SIGNALS if each != signal.SIGHUP or signal.getsignal(each) != signal.SIG_IGN]


def interrupt_on_signals() -> None:
    for number in stop_signals():
        signal.signal(number, signal.default_int_handler)
