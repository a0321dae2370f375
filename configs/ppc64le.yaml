# The real compiler on ppc64le. With the host and backend pinned, it cannot turn into a simulation.
host: ppc64le
defaults:
  backend: onnx-mlir
  fail-on: simulated,same-build,vacuous
include: models.yaml
