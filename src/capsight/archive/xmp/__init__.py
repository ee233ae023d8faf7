"""Captions and keywords in XMP, inside a photo or beside it."""
