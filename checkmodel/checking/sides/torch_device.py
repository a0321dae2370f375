"""Where a PyTorch module lives, and what PyTorch's settings let a GPU do with its float32 products."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from typing import Any

from checkmodel.tensors import frameworks

_CONVOLUTIONS, _RECURRENCES = ("Conv", "ConvTranspose", "DeformConv"), ("RNN", "GRU", "LSTM")
_MATRIX_PRODUCTS = ("MatMul", "Gemm", "Einsum", "Attention")
_FIRST_WITH_TF32 = (8, 0)  # of CUDA's compute capabilities


def device_of(modules: Sequence[Any]) -> Any:
    """That of their first weight, or else of their first buffer. None if they have neither."""
    weights = (own for module in modules for own in module.parameters())
    buffers = (own for module in modules for own in module.buffers())
    return next((own.device for own in itertools.chain(weights, buffers)), None)


def gpu_name(device: Any) -> str | None:
    return str(frameworks.loaded_torch().cuda.get_device_name(device)) if device and device.type == "cuda" else None


def operators_in_tf32(device: Any) -> frozenset[str]:
    """By default these are the convolutions and the recurrent layers, and not the matrix products."""
    torch = frameworks.loaded_torch()
    if not gpu_name(device) or os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        return frozenset()
    if torch.cuda.get_device_capability(device) < _FIRST_WITH_TF32:
        return frozenset()
    cudnn = torch.backends.cudnn
    settings = {
        _MATRIX_PRODUCTS: torch.backends.cuda.matmul,
        _CONVOLUTIONS: getattr(cudnn, "conv", cudnn),
        _RECURRENCES: getattr(cudnn, "rnn", cudnn),
    }
    return frozenset(operator for operators, own in settings.items() if _allows_tf32(own) for operator in operators)


def _allows_tf32(settings: Any) -> bool:
    """PyTorch 2.9 replaced the switch, and raises if the old one is read after the new one was set."""
    return bool(settings.fp32_precision == "tf32" if hasattr(settings, "fp32_precision") else settings.allow_tf32)
