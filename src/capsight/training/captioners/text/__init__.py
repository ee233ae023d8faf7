"""Preset `text`, of which the built-in model is one: a captioner learnt from captions alone."""
