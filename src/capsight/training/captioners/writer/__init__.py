"""Preset `writer`: the default model's writer, tuned on a user's captions."""
