"""Kafka in memory, behind the driver's interface. tests/kafka_contract.py holds it to a real broker's rules."""
