"""What every agent that answers with a model shares: its messages, its streamed answer, citations and lineage."""
