"""The transformer captioner: the built-in model, and what users train from it."""
