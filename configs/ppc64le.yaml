# The real compiler on ppc64le. With the host and backend pinned, it cannot turn into a simulation.
host: ppc64le
defaults:
  backend: onnx-mlir
  ref: -O0
  # onnx-mlir has no vector code of its own for Power, so `no-simd` is expected. LLVM vectorises for this --mcpu.
  test: [-O2, -O3 --mcpu=pwr9]
  fail-on: simulated,same-build,vacuous,tolerance-not-measured
include: models.yaml
