from turnlog.service.client.questions import Questions
from turnlog.service.client.reads import Reads
from turnlog.service.client.streams import Streams


class AsyncClient(Questions, Reads, Streams):
    """A client of the store, for one event loop. It connects when first used; close it, or use `async with`.

    Whatever goes wrong is raised as a `TurnlogError`.
    """
