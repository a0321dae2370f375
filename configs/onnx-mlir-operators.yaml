# All of ONNX's operator cases on the real onnx-mlir, in the three forms that its own tests use.
# Many fail, so run it with --known. On another machine than amd64, change --march.
defaults:
  backend: onnx-mlir
  test: -O3 --march=x86-64
  form: [static, dynamic, constant]
  allow-unsupported: true
  timeout: 120
cases:
  - model: onnx://*
