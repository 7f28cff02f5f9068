"""Short facts about an owner."""

from turnlog.service.app.writes import Writes


class Notes(Writes):
    """The use cases on notes."""
