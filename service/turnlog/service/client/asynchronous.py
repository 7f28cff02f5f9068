from turnlog.service.app.questions import Questions
from turnlog.service.app.reads import Reads
from turnlog.service.app.streams import Streams


class AsyncClient(Questions, Reads, Streams):
    """A client of the store, for one event loop. It connects when first used; close it, or use `async with`.

    Whatever goes wrong is raised as a `TurnlogError`.
    """
