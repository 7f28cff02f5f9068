"""The HTTP API: a thin, stateless face of the client."""
