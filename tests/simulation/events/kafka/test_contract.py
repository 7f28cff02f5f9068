"""The driver's contract, against the twin."""

import pytest

from tests.kafka_contract import KafkaContract
from tests.simulation.twin.brokers import Brokers
from tests.simulation.twin.link import Link


class TestTheTwin(KafkaContract):
    @pytest.fixture
    def config(self):
        return Link(Brokers()).config()

    @pytest.fixture
    def name(self):
        return "contract"
