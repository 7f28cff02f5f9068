"""What is made of the logs, and the one runner that keeps it current: follow, replay, rebuild and verify."""
