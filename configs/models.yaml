# The cases that amd64.yaml, s390x.yaml and ppc64le.yaml share. Add your team's models here.
cases:
  - model: ../examples/resnet.onnx
    name: resnet
    ref: -O0
    test: [-O2, -O3, -O3 --march=native]
    rtol: 1e-3
    atol: 1e-5
    trials: 2
