# The real compiler on amd64. With the host and backend pinned, it cannot turn into a simulation.
host: amd64
defaults:
  backend: onnx-mlir
  fail-on: simulated,same-build,vacuous
include: models.yaml
