"""OpenSearch's search pipelines for conversational search, run by turnlog around a guarded search."""
