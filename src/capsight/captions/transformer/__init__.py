"""The transformer decoder that presets `text` and `best` share."""
