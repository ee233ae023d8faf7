"""Caption scores. No torch, and no Java."""
