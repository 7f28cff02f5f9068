"""Event models, the codec, the pure conversation rules, the Kafka log and the writer."""
