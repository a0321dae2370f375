# A compiler against the standard: all of ONNX's operator cases, at ONNX's own tolerances.
# It is red while the compiler gets any wrong. Change the backend to test another.
defaults: {backend: ort, allow-unsupported: true, timeout: 300}
cases:
  - model: onnx://*
