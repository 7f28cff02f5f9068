from turnlog.events.domain.errors import TurnlogError


class LocalServerError(TurnlogError):
    """A local server could not be fetched or started, or has stopped by itself."""
