"""A folder of photos: sidecars, XMP and undo."""
