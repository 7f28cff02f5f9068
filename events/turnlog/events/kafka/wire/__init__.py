"""The driver's interface, for real brokers: built on aiokafka's connections, protocol classes and record batches.

These are not aiokafka's public API, so its version is pinned and nothing outside this package touches them.
docs/architecture.md says why its producer and admin client are not used.
"""
