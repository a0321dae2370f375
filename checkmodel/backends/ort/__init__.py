"""ONNX Runtime, and on it the NNPA simulation."""
