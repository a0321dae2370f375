"""OpenVINO's number formats, and which of them a compiled model used."""

from __future__ import annotations

from collections.abc import Collection

from checkmodel.backends.device import NumberFormat

# ONNX's types by OpenVINO's names.
TYPES = {
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (4, 8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (4, 8, 16, 32, 64)},
    **{"boolean": "bool", "bf16": "bfloat16", "f8e4m3": "float8e4m3fn", "f8e5m2": "float8e5m2"},
    **{"f4e2m1": "float4e2m1", "f8e8m0": "float8e8m0"},
}
NARROW = {
    "f32": NumberFormat("float32", 1e-3, largest=3.4028235e38, smallest=2.0**-149),
    "bf16": NumberFormat("bfloat16", 0.25, largest=3.3895314e38, smallest=2.0**-126),
    "f16": NumberFormat("float16", 0.05, largest=65504, smallest=2.0**-24),
}
REPLACEABLE = ("float64", "float32", "float16", "bfloat16", "int64", "uint64")
_HALVES = {"float16": ("f16", "FP16"), "bfloat16": ("bf16", "BF16")}


def used_for(declared: str, precision: str, in_layers: Collection[str], capabilities: Collection[str]) -> str:
    """`in_layers` are the formats of the compiled model's layers.

    A fused layer is labelled by what it reads and writes, so a 16-bit format there counts only if the device has it.
    """
    if declared in ("int64", "uint64"):
        return "int32" if "i32" in in_layers else declared
    if declared in _HALVES:
        own, capability = _HALVES[declared]
        may_stay = own == "bf16" or precision in (own, "dynamic")
        if may_stay and own in in_layers and capability in capabilities:
            return declared
    return TYPES[precision] if precision in NARROW and precision in in_layers else "float32"
