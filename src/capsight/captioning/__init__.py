"""Images in, captions out."""
