"""Values of every ONNX type, and the files that hold them."""
