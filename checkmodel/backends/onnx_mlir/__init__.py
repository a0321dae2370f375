"""onnx-mlir, through its command line and its C ABI."""
