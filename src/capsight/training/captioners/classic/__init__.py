"""The `classic` preset: ResNet-50 and an LSTM (Vinyals et al., arXiv:1411.4555)."""
