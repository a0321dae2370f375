"""onnx.reference: slow, but it shares no code with any compiler."""
