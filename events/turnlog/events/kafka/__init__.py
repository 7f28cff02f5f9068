"""The one narrow interface to Kafka. Nothing outside this package imports a Kafka client's I/O."""
