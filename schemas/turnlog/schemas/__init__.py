"""The Avro contract: one self-contained file per record, in a folder per version.

A released file never changes. A record that grows gets a new file in the next folder.
"""

import json
from importlib.resources import files
from typing import Any

Schema = dict[str, Any]


def every_version() -> list[Schema]:
    """Every schema that was ever released, oldest first."""
    folders = [entry for entry in files(__name__).iterdir() if entry.name[0] == "v" and entry.name[1:].isdigit()]
    return [
        json.loads(file.read_text(encoding="utf-8"))
        for folder in sorted(folders, key=lambda folder: int(folder.name[1:]))
        for file in sorted(folder.iterdir(), key=lambda file: file.name)
        if file.name.endswith(".avsc")
    ]


def current() -> dict[str, Schema]:
    """The newest schema of each record, by the record's name."""
    return {schema["name"]: schema for schema in every_version()}
