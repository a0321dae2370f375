# Holds checkmodel's emulation of NNPA against a real IBM Z. The same flags are built on both machines:
#
#   checkmodel suite configs/nnpa-hardware.yaml --test-host HOST -k z16     # or -k z17
#
# It needs onnx-mlir at one commit on both. The reference is the emulation on this machine, so a red case says that
# the emulation is wrong. docs/ibm-z.md says how to read the results.
host: s390x
defaults:
  backend: onnx-mlir
  lower-bound: float32:-1
  upper-bound: float32:1
  fail-on: same-build
cases:
  # Within what DLFloat16's rounding explains. A red case here can change a verdict.
  - &z16
    name: z16-close
    model: nnpa/*.onnxtext
    exclude: ["*z17*"]
    ref: -O3 --maccel=NNPA --march=z16
    test: -O3 --maccel=NNPA --march=z16
  - &z17
    name: z17-close
    model: [nnpa/*.onnxtext, nnpa/quantised/integers.onnxtext]
    ref: -O3 --maccel=NNPA --march=z17
    test: -O3 --maccel=NNPA --march=z17
  - &quantised
    name: z17-close-8-bits
    model: nnpa/quantised/dynamic.onnxtext
    ref: -O3 --maccel=NNPA --march=z17 --nnpa-quant-dynamic
    test: -O3 --maccel=NNPA --march=z17 --nnpa-quant-dynamic
  # Bit for bit. A red case here shows how the hardware rounds, sums or approximates.
  - {<<: *z16, name: z16-exact, rtol: 0, atol: 0}
  - {<<: *z17, name: z17-exact, rtol: 0, atol: 0}
  - {<<: *quantised, name: z17-exact-8-bits, rtol: 0, atol: 0}
