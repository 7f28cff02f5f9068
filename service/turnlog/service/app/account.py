from turnlog.service.app.access import AccessControl
from turnlog.service.app.approvals import Approvals
from turnlog.service.app.erasures import Erasures
from turnlog.service.app.human_queue import HumanQueue
from turnlog.service.app.index_reads import IndexReads
from turnlog.service.app.items import Items
from turnlog.service.app.notes import Notes
from turnlog.service.app.questions import Questions
from turnlog.service.app.recall import Recall
from turnlog.service.app.streams import Streams
from turnlog.service.app.usage import UsageReads


class Account(
    Questions, Items, Approvals, Erasures, HumanQueue, Notes, Recall, IndexReads, Streams, AccessControl, UsageReads
):
    """Every use case on conversations, done for one owner or, with none, for the store's operator.

    Each door (the client, HTTP, the CLI, the compatible protocols) makes one for whoever is calling, and only
    translates. Making one costs nothing: the connections are the backend's.
    """
