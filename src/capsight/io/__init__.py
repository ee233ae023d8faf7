"""Images, tables and atomic writes."""
