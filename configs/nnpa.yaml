# NNPA's operators at sizes that leave a stick or a page part full, on the real compiler.
# It runs on an IBM Z, and elsewhere under emulation. A z16 cannot run the cases for z17: select with -k z16.
defaults:
  backend: onnx-mlir
  ref: -O0
  test: [-O0 --maccel=NNPA --march=z16, -O3 --maccel=NNPA --march=z16, -O3 --maccel=NNPA --march=z17]
  lower-bound: float32:-1
  upper-bound: float32:1
  atol: auto
  fail-on: vacuous,tolerance-not-measured
cases:
  - model: nnpa/*.onnxtext
    exclude: ["*dynamic*", "*z17*"]
  - model: nnpa/dynamic.onnxtext
    trials: 16 # not thorough, which guards the inputs: onnx-mlir reads a whole stick from the end of one
    shape-info: batch:1..3,rows:1..70
  - model: nnpa/z17.onnxtext
    test: [-O0 --maccel=NNPA --march=z17, -O3 --maccel=NNPA --march=z17]
  # Products in 8 bits crash at -O0, which is the last case below.
  - model: nnpa/quantised/dynamic.onnxtext
    test:
      - -O3 --maccel=NNPA --march=z17 --nnpa-quant-dynamic
      - -O3 --maccel=NNPA --march=z17 --nnpa-quant-dynamic=symActivation
  - model: nnpa/quantised/integers.onnxtext
    test: -O3 --maccel=NNPA --march=z17
    lower-bound: int8:-128
    upper-bound: int8:127
  # Faults of onnx-mlir at commit cc5be7b94, which docs/evidence.md describes. Remove the xfail of one that is mended.
  - model: nnpa/bugs/*.onnxtext
    exclude: ["*leaky*", "*z17*"]
    test: -O3 --maccel=NNPA --march=z16
    xfail: a known fault of onnx-mlir
  - model: [nnpa/bugs/steep-leaky-relu.onnxtext, nnpa/bugs/z17-*.onnxtext]
    exclude: ["*dynamic*"]
    test: -O3 --maccel=NNPA --march=z17
    xfail: a known fault of onnx-mlir
  - model: nnpa/bugs/z17-dynamic-*.onnxtext
    test: -O3 --maccel=NNPA --march=z17 --nnpa-quant-dynamic
    xfail: a known fault of onnx-mlir
  - model: nnpa/quantised/integers.onnxtext
    test: -O0 --maccel=NNPA --march=z17
    xfail: a known fault of onnx-mlir
