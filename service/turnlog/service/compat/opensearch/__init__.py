"""The routes that stand in for OpenSearch's own: ml-commons' memory API, and search pipelines."""
