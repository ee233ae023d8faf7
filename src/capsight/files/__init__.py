"""Images, model folders and atomic writes. No torch."""
