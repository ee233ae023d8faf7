"""Capsule classifiers: their networks, runtimes, export and pictures."""
