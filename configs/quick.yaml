# Runs anywhere that ONNX Runtime does, in a few seconds.
defaults: {backend: ort, ref: -O0}
cases:
  - model: ../examples/resnet.onnx
    name: resnet
    test: [-O1, -O2, -O3]
    thorough: true
  - model: ../examples/resnet.onnx
    name: resnet-nnpa-simulation
    extra: [--maccel=NNPA --march=z16, --maccel=NNPA --march=z17]
    atol: 1e-5
  - model: ../examples/resnet.onnx
    name: resnet-second-opinion
    ref-backend: reference
    ref: --float64
    thorough: true
    shape-info: batch:1..3 # onnx.reference is slow
