# The real compiler's code for all three architectures, from one amd64 machine with the cross tools.
host: amd64
defaults:
  ref-backend: ort
  ref: -O0
  test-backend: onnx-mlir
  test:
    - -O3 --march=x86-64
    - -O0 --march=z14
    - -O3 --march=z14
    - -O3 --march=z16 --maccel=NNPA
    - -O0 --mtriple=powerpc64le-linux-gnu
    - -O3 --mtriple=powerpc64le-linux-gnu --mcpu=pwr9
  fail-on: vacuous,tolerance-not-measured
include: models.yaml
