"""The one training loop, which knows no model, and the recipes that feed it."""
