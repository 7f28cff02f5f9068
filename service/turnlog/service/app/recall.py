"""Finding an owner's turns in all their conversations."""

from turnlog.service.app.log_reads import LogReads


class Recall(LogReads):
    """The use case that recalls."""
