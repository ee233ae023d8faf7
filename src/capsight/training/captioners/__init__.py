"""Training captioners: a folder a preset, beside what the transformer's presets share."""
