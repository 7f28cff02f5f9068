"""Files into passages, and passages into an index."""
