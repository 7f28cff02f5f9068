"""The runner's contract, against OpenSearch."""

import uuid

import pytest

from tests.indices_contract import IndicesContract


class TestOpenSearch(IndicesContract):
    @pytest.fixture
    def indices(self, module_stack):
        return module_stack.connection.history.indices

    @pytest.fixture
    def name(self, module_stack):
        return f"{module_stack.prefix}-{uuid.uuid4().hex[:8]}"
