"""Finds a page's images, and the exact place of each one's alt text."""
