"""Which settings ask for history's vectors."""

import pytest

from turnlog.service.app import backend
from turnlog.service.settings import Settings

REMEMBERING = {"assistants": {"helper": {"kind": "chat", "memory": True}}}
ENDPOINT = {"embedder": "remote", "embedders": {"remote": {"model": "any", "url": "http://embedder.example/v1"}}}


@pytest.mark.parametrize(
    ("settings", "has_extra", "expected"),
    [
        ({}, True, False),
        ({"semantic_history": True}, False, True),
        (REMEMBERING, True, True),
        (REMEMBERING, False, False),
        (REMEMBERING | ENDPOINT, False, True),
        (REMEMBERING | {"embedder": "none"}, True, False),
        ({"assistants": {"helper": {"kind": "chat", "memory": {"recall": "none"}}}}, True, False),
    ],
)
def test_memory_turns_the_vectors_on_only_where_an_embedder_can_run(monkeypatch, settings, has_extra, expected):
    monkeypatch.setattr(backend, "find_spec", lambda name: name if has_extra else None)
    assert backend.Backend(Settings(**settings)).has_vectors is expected
