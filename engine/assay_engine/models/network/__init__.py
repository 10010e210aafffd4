"""Classifiers as a small typed layer graph, and the way there from ONNX."""
