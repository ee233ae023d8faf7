"""Training capsule classifiers, and the paper's experiments."""
