"""The fault run: a workload, a nemesis, and a checker that uses nothing of turnlog but its schemas."""
