"""Search without a language model, on conversations whose passages people have judged."""
