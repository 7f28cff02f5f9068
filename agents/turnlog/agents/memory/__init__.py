"""What an assistant is given from beyond its window: a summary, earlier turns, and notes."""
