"""The driver's contract, against a real broker."""

import pytest

from tests.kafka_contract import KafkaContract
from turnlog.events.kafka.types import KafkaConfig


class TestARealBroker(KafkaContract):
    @pytest.fixture
    def config(self, servers):
        return KafkaConfig(servers.kafka, timeout=45)

    @pytest.fixture
    def name(self, prefix):
        return prefix
