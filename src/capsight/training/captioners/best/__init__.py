"""Preset `best`: a transformer over a frozen backbone's features of the user's own photos."""
