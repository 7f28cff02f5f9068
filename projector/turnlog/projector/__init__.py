"""Events to documents, the indices, rebuild, verify and queries."""
