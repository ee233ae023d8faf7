"""What runs a trained model, whatever the runtime. No torch."""
