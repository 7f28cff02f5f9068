"""The benchmark of recall."""
