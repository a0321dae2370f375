# The real compiler on amd64. With the host and backend pinned, it cannot turn into a simulation.
host: amd64
defaults:
  backend: onnx-mlir
  ref: -O0
  test: [-O2, -O3 --march=x86-64] # without --march, -O3 makes no vector code
  fail-on: simulated,same-build,vacuous,tolerance-not-measured,no-simd
include: models.yaml
