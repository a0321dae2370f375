# All three architectures on one amd64 machine: the C backend, cross compilers and qemu-user.
defaults: {ref-backend: ort, ref: -O0, test-backend: c, rtol: 1e-3, atol: 1e-5}
cases:
  - model: ../examples/resnet.onnx
    name: resnet
    test:
      - --target=amd64 -O0
      - --target=amd64 -O3 -ffast-math
      - --target=s390x -O0
      - --target=s390x -O3 -ffast-math
      - --target=ppc64le -O0
      - --target=ppc64le -O3 -ffast-math
