import json

import pytest

from turnlog.agents.generation.structure import structured
from turnlog.agents.models import ModelFailed

TREE = {
    "type": "object",
    "required": ["size"],
    "additionalProperties": False,
    "properties": {
        "size": {"type": ["integer", "null"]},
        "kind": {"enum": ["oak", "elm"]},
        "branches": {"type": "array", "items": {"anyOf": [{"$ref": "#"}, {"const": "leaf"}]}},
    },
}


@pytest.mark.parametrize("value", [{"size": None}, {"size": 2.0, "kind": "elm", "branches": ["leaf", {"size": 1}]}])
def test_a_reply_that_fits_is_kept_as_it_was_written(value):
    assert structured(text := json.dumps(value, indent=1), TREE) == text


@pytest.mark.parametrize(
    "value", [[], {}, {"size": True}, {"size": 1, "kind": "ash"}, {"size": 1, "x": 1}, {"size": 1, "branches": [{}]}]
)
def test_a_reply_that_does_not_fit_fails(value):
    with pytest.raises(ModelFailed, match="does not fit"):
        structured(json.dumps(value), TREE)


def test_a_schema_that_multiplies_itself_or_is_malformed_ends():
    assert structured("{}", {"allOf": [{"$ref": "#"}] * 9, "required": 7, "properties": []}) == "{}"
