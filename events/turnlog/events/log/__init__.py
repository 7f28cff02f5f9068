"""How conversations are kept in Kafka. No code outside `turnlog.events` knows a topic or an offset."""
