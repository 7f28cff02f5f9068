"""The little of the Kafka driver that other code needs: how to reach brokers, and how to tell that one is ready."""

from turnlog.events.kafka.types import KafkaConfig, TokenProvider

__all__ = ["READINESS_PROBE", "KafkaConfig", "TokenProvider"]

READINESS_PROBE = "turnlog.events.kafka.readiness_probe"
"""A module to run with a broker's address and a replica count. It exits 0 once the broker commits transactions."""
