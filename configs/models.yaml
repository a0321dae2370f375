# The cases that amd64.yaml, s390x.yaml and ppc64le.yaml share. Each of those has its own flags.
# Add your team's models here.
cases:
  - model: ../examples/resnet.onnx
    name: resnet
    thorough: true
