"""Devices, model folders, downloads, and ONNX graphs and sessions."""
