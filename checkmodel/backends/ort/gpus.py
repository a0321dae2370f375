"""How each of ONNX Runtime's providers for GPUs computes, by its options."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

from checkmodel.backends.device import TF32, Device, NumberFormat
from checkmodel.graph.arithmetic import FunctionError
from checkmodel.values.terms import NarrowArithmetic

_FLOAT16 = NumberFormat("float16", 0.05, largest=65504, smallest=2.0**-24, arithmetic="stepwise")
_BFLOAT16 = NumberFormat("bfloat16", 0.25, largest=3.3895314e38, smallest=2.0**-126, arithmetic="stepwise")
# WGSL's bounds, where they are beyond a processor's, and what follows for the functions that it defines by others.
_SINE = FunctionError(0, 2.0**-11, 2.0**-7, operand_steps=2)  # WGSL bounds it only from -pi to pi
_ARCSINE = FunctionError(0, 6.81e-5, 3.91e-3, may_lose_nan=True)
_LOGARITHM = FunctionError(3, 2.0**-21, 2.0**-7, may_lose_nan=True)
_OF_WGSL = {
    **dict.fromkeys(("Sin", "Cos"), _SINE),
    "Tan": _SINE._replace(growth="slope"),
    **dict.fromkeys(("Asin", "Acos"), _ARCSINE),
    "Atan": FunctionError(4096),
    **dict.fromkeys(("Log", "ReduceLogSum", "Acosh", "Atanh"), _LOGARITHM),
    "Asinh": _LOGARITHM._replace(growth="cancellation", may_lose_nan=False),
    "Pow": FunctionError(3, growth="exponent", may_lose_nan=True),
    "Sqrt": FunctionError(may_lose_nan=True),
}


class _Gpu(NamedTuple):
    title: str
    halves: NarrowArithmetic  # how it computes the model's own 16-bit nodes
    has_tf32: bool = False
    formats: Mapping[str, NumberFormat] = {}  # by the option that lets it compute float32 nodes so
    functions: Mapping[str, FunctionError] = {}
    keeps_kernels: str = ""  # the option with which its compiled kernels outlast a session


_GPUS = {
    "webgpu": _Gpu("WebGPU", "stepwise", functions=_OF_WGSL, keeps_kernels="preserveDevice"),
    "cuda": _Gpu("CUDA", "wide-products", has_tf32=True),
    "tensorrt": _Gpu("TensorRT", "stepwise", True, {"trt_bf16_enable": _BFLOAT16, "trt_fp16_enable": _FLOAT16}),
    "nvtensorrtrtx": _Gpu("TensorRT RTX", "stepwise", has_tf32=True),
    "rocm": _Gpu("ROCm", "wide-products"),
    "migraphx": _Gpu(
        "MIGraphX", "stepwise", formats={"migraphx_bf16_enable": _BFLOAT16, "migraphx_fp16_enable": _FLOAT16}
    ),
}
# These choose the device or its driver.
VARIABLES = r"VK_(ADD_)?DRIVER_FILES|VK_ICD_FILENAMES|VK_LOADER_DRIVERS_\w+|(CUDA|HIP|ROCR)_VISIBLE_DEVICES"


def _is_on(value: str) -> bool:
    return value.lower() not in ("", "0", "false")


def gpu_of(provider: str, options: Mapping[str, str]) -> Device | None:
    """`provider` is its short name."""
    if (gpu := _GPUS.get(provider)) is None:
        return None
    # TensorRT also reads each option from a variable.
    given = {name: os.environ.get(f"ORT_TENSORRT_{name[4:].upper()}", "") for name in gpu.formats if "trt_" in name}
    given |= options
    narrow = next((own for name, own in gpu.formats.items() if _is_on(given.get(name, ""))), None)
    uses_tf32 = gpu.has_tf32 and _is_on(given.get("use_tf32", "1")) and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
    device = Device(gpu.title, narrow or (TF32 if uses_tf32 else None))
    device.has_own_kernels = True
    device.half_arithmetic, device.function_errors = gpu.halves, gpu.functions
    if _is_on(given.get("enableMatmulFp32Accumulation", "")):
        device.half_arithmetic = "wide-products"
    if gpu.keeps_kernels and gpu.keeps_kernels not in options:
        device.warm_flags = (f"--provider-option={gpu.keeps_kernels}=1",)
    return device
