"""Capsule classifiers: data sets, networks, their recipes, evaluation and pictures."""
