# The real compiler on s390x. With the host and backend pinned, it cannot turn into a simulation.
host: s390x
defaults:
  backend: onnx-mlir
  fail-on: simulated,same-build,vacuous
include: models.yaml
cases:
  - model: ../examples/resnet.onnx
    name: resnet-nnpa
    ref: -O0
    test: -O3 --maccel=NNPA # gets this machine's level; inconclusive before z16
    atol: 1e-5
