"""Folders under review: what their photos say now, and saving what a person makes of it."""
