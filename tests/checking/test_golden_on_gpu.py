"""`golden=` a PyTorch module on CUDA. No GPU is involved: a stand-in tensor says that it is on one, and rounds so."""

import importlib.util

import pytest
from helpers import floats, need, parse

from checkmodel import check

pytestmark = pytest.mark.full

KERNEL, MATRIX = floats(4, 8, 3, 3), floats(64, 16)
CONV = "(float[n,8,8,8] x) => (float[n,4,6,6] y) { y = Conv(x, w) }"
MATMUL = "(float[n,64] x) => (float[n,16] y) { y = MatMul(x, w) }"


@pytest.fixture
def torch():
    need(importlib.util.find_spec("torch"), "the torch-tests extra")
    return importlib.import_module("torch")


@pytest.fixture
def on_standin(torch, monkeypatch):
    """Makes a module of one product, whose weight is a buffer on the stand-in."""
    cuda, move = torch.device("cuda:0"), torch.Tensor.to

    class OnStandIn(torch.Tensor):
        device = cuda

    def to(tensor, target):
        return tensor.as_subclass(OnStandIn) if target == cuda else move(tensor, target)

    def in_tf32(tensor):
        return ((tensor.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)

    class Product(torch.nn.Module):
        def __init__(self, weight):
            super().__init__()
            self.register_buffer("weight", torch.from_numpy(weight).to(cuda))
            self.eval()

        def forward(self, x):
            assert x.device == cuda, "Expected all tensors to be on the same device"
            is_conv, backends = self.weight.dim() == 4, torch.backends
            rounds = backends.cudnn.allow_tf32 if is_conv else backends.cuda.matmul.allow_tf32
            operands = map(in_tf32, (x, self.weight)) if rounds else (x, self.weight)
            return (torch.conv2d if is_conv else torch.matmul)(*operands)

    monkeypatch.setattr(torch.Tensor, "to", to)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Stand-in GPU")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    return Product


def status(text, weight, module, factor=1):
    return check(parse(text, weights={"w": weight * factor}), backend="ort", golden=module(weight)).status


def test_a_convolution_is_in_tf32_unless_that_is_off(torch, on_standin, request):
    result = check(parse(CONV, weights={"w": KERNEL}), backend="ort", golden=on_standin(KERNEL))
    assert result.passed and result.reference.device == "Stand-in GPU" and "TF32" in result.tolerance
    assert status(CONV, KERNEL, on_standin, 1.01) == "mismatch"
    request.addfinalizer(lambda: setattr(torch.backends.cudnn, "allow_tf32", True))
    torch.backends.cudnn.allow_tf32 = False
    assert [status(CONV, KERNEL, on_standin, factor) for factor in (1, 1.0002)] == ["pass", "mismatch"]


def test_a_matrix_product_is_in_tf32_only_if_that_is_on(torch, on_standin, request):
    assert [status(MATMUL, MATRIX, on_standin, factor) for factor in (1, 1.0002)] == ["pass", "mismatch"]
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision("high")
    assert [status(MATMUL, MATRIX, on_standin, factor) for factor in (1, 1.01)] == ["pass", "mismatch"]
