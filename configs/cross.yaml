# All three architectures on one amd64 machine: the C backend, cross compilers and qemu-user.
# That backend builds once for each shape, so it gets four input sets and not all.
defaults: {ref-backend: ort, ref: -O0, test-backend: c, thorough: true, trials: 4}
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
