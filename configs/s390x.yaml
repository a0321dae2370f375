# The real compiler on s390x. With the host and backend pinned, it cannot turn into a simulation.
host: s390x
defaults:
  backend: onnx-mlir
  ref: -O0
  test: [-O2, -O3 --march=z14] # the oldest machine for which -O3 makes vector code
  fail-on: simulated,same-build,vacuous,tolerance-not-measured,no-simd
include: models.yaml
cases:
  - model: ../examples/resnet.onnx
    name: resnet-nnpa
    test: -O3 --maccel=NNPA # gets this machine's level; inconclusive before z16
    atol: 1e-5 # not thorough: the tolerance for DLFloat16 has not been tried on hardware
