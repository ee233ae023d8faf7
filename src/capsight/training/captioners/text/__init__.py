"""Preset `text`, of which the quick model is one: a captioner learnt from captions alone."""
