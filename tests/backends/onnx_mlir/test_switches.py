"""Which of onnx-mlir's switches are taken for passes, from a stand-in's --help."""

from helpers import script

from checkmodel.backends import registry
from checkmodel.backends.onnx_mlir import switches

OFFERED = """
    --disable-conv-to-matmul --disable-count-include-pad --disable-quantization-zero-point --disable-recompose
    --disable-simd --disable-something-new --disable-zhigh-to-onnx --mlir-disable-threading
    --nnpa-disable-saturation --nnpa-disable-shape-restriction
"""


def test_only_a_switch_that_is_known_to_keep_the_meaning_is_a_pass():
    binary = script("onnx-mlir", f"printf '  %s - Disables it\\n' {' '.join(OFFERED.split())}")

    def passes(*flags, has_nnpa):
        return switches.passes(binary, registry.parse_flags("onnx-mlir", flags), has_nnpa)

    assert passes(has_nnpa=False) == ["--disable-conv-to-matmul", "--disable-simd", "recompose-onnx"]
    found = passes("--disable-simd", "--disable-recompose", has_nnpa=True)
    assert found == ["--disable-conv-to-matmul", "--disable-zhigh-to-onnx"]
