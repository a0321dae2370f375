"""Running onnx-mlir's code for another architecture: an object file, linked into a guest that runs under qemu-user."""
