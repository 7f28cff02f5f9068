"""The writer: the one owner of each inbox shard, and the only thing that writes conversation logs."""
