"""Scores a model, or a file of results, on a data set."""
