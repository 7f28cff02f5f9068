"""Finding passages for a question, and deciding who may see them."""
