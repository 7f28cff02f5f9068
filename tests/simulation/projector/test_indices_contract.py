"""The runner's contract, against the stand-in for OpenSearch."""

import pytest

from tests.indices_contract import IndicesContract
from tests.simulation.twin.indices import MemoryIndices


class TestTheStandIn(IndicesContract):
    @pytest.fixture
    def indices(self):
        return MemoryIndices()

    @pytest.fixture
    def name(self):
        return "contract"
