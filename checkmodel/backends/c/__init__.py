"""ONNX to C with emx-onnx-cgen, then a C compiler."""
