"""How each ONNX operator becomes layers. To add one, write a function under `@operator("Name")`."""
