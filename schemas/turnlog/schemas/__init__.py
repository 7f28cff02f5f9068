"""The Avro contract."""
