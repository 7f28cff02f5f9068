"""The one process for each shard that numbers its conversations' events.

`machine` decides, with no I/O. `intake`, `mover` and `commit` do the I/O, and `shard` joins them.
"""
