"""Who may read a document: one rule, as a check of its readers and as a query."""

from typing import Any

from turnlog.agents.caller import Caller

# OpenSearch cannot tell an empty list from no list, so `ingest` stores this for "nobody".
NOBODY = "nobody:"
_QUALIFIERS = ("user:", "group:", NOBODY)


def names_of(caller: Caller) -> list[str]:
    """Every entry of a `readers` list that lets this caller in."""
    qualified = [f"user:{caller.owner}", *(f"group:{group}" for group in caller.groups)]
    # A user who calls themselves "group:hr" is not thereby in it.
    return qualified + [name for name in (caller.owner, *caller.groups) if name and not name.startswith(_QUALIFIERS)]


def may_read(caller: Caller, readers: object) -> bool:
    """No list means everyone, and an empty list nobody."""
    if readers is None:
        return True
    listed = readers if isinstance(readers, list) else [readers]
    return not {str(entry) for entry in listed if isinstance(entry, str | int)}.isdisjoint(names_of(caller))


def readers_query(field: str, caller: Caller) -> dict[str, Any]:
    unlisted = {"bool": {"must_not": {"exists": {"field": field}}}}
    return {"bool": {"should": [unlisted, {"terms": {field: names_of(caller)}}], "minimum_should_match": 1}}
