"""Captioning: data sets, decoders, their recipes and their evaluation."""
