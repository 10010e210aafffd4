"""The one reader of ONNX files."""
