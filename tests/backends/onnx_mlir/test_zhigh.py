"""Reading a placement from ZHigh IR. The IR is written here, in the forms that test_real.py sees a compiler print."""

from pathlib import Path

import pytest
from helpers import parse

from checkmodel.backends.onnx_mlir import renaming
from checkmodel.backends.onnx_mlir.zhigh import read_placement

MODEL = parse("""(float[1] x) => (float[1] y) {
    conv = Conv(x, x) norm = BatchNormalization(conv, x, x, x, x) relu = Relu(norm)
    pool = MaxPool(relu) flat = Flatten(pool) y = Gemm(flat, x) }""")
WITH_LOCATIONS = """#loc = loc(unknown)
module {
  func.func @main_graph(%arg0: tensor<1xf32> loc(unknown)) -> tensor<1xf32> {
    %0 = onnx.Constant dense<"0xDATA"> : tensor<1xf32> loc(#loc3)
    %1 = "onnx.Pad"(%arg0, %0) {mode = "constant"} : (tensor<1xf32>) -> tensor<1xf32> loc(#loc7)
    %2 = "zhigh.Stick"(%1) {layout = "NHWC"} : (tensor<1xf32>) -> tensor<1xf16> loc(#loc7)
    %3 = "zhigh.Conv2D"(%2, %0) {act_func = "ACT_RELU"} : (tensor<1xf16>) -> tensor<1xf16> loc(#loc7)
    %4 = "zhigh.Unstick"(%3) : (tensor<1xf16>) -> tensor<1xf32> loc(#loc3)
    %5 = "onnx.MaxPoolSingleOut"(%4) {onnx_node_name = "pool"} : (tensor<1xf32>) -> tensor<1xf32> loc(#loc3)
    %6 = "onnx.Flatten"(%5) {onnx_node_name = "flat"} : (tensor<1xf32>) -> tensor<1xf32> loc(#loc4)
    %7 = "zhigh.MatMul"(%6, %0) : (tensor<1xf16>) -> tensor<1xf16> loc(#loc5)
    return %7 : tensor<1xf32> loc(#loc)
  } loc(#loc)
} loc(#loc)
#loc1 = loc("conv")
#loc2 = loc("norm")
#loc3 = loc("pool")
#loc4 = loc("flat")
#loc5 = loc("y")
#loc7 = loc(fused[#loc1, #loc2])
"""


def placed(text, model=MODEL):
    Path("model.mlir").write_text(text)
    return read_placement(Path("model.mlir"), model).accelerator


@pytest.mark.parametrize(
    "text",
    [
        WITH_LOCATIONS,
        WITH_LOCATIONS.replace("DATA", "AB" * 100_000 + " = \\22zhigh.Add\\22 loc(#loc3)"),
        WITH_LOCATIONS.replace("fused[#loc1, #loc2]", 'fused["conv", "norm"]'),
        WITH_LOCATIONS.replace('"onnx.Pad"(%arg0, %0) {', '"onnx.Im2Col"(%arg0) {onnx_node_name = "conv", '),
        WITH_LOCATIONS.replace("onnx.Pad", "onnx.ReverseSequence"),
        "".join(line.partition(" loc(")[0] + "\n" for line in WITH_LOCATIONS.splitlines() if line[0] != "#"),
    ],
    ids=["aliases", "long constant", "inline names", "lowered convolution", "transposed convolution", "no locations"],
)
def test_folded_and_fused_nodes_count_and_data_movement_does_not(text):
    accelerator = placed(text)
    assert (accelerator.nodes_on, accelerator.nodes_off) == (["conv", "norm", "relu", "y"], ["pool", "flat"])


def test_converting_to_the_format_and_back_is_no_work():
    idle = WITH_LOCATIONS.replace("zhigh.Conv2D", "onnx.Conv").replace("zhigh.MatMul", "onnx.Gemm")
    assert placed(idle).nodes_on == [] == placed(idle, None).nodes_on


def test_a_node_on_the_cpu_is_not_placed_by_its_name():
    idle = '%0 = "onnx.Gemm"(%arg0) {onnx_node_name = "= zhigh.MatMul"} : (tensor<1xf32>) -> tensor<1xf32>\n'
    assert placed(idle + '#loc1 = loc("= zhigh.MatMul")\n').nodes_on == []


def test_names_with_escapes():
    model = parse("(float[1] x) => (float[1] y) { a = Tanh(x) y = Sin(a) }")
    model.graph.node[0].name = 'caf\u00e9 "1"'
    text = '%0 = "zhigh.Tanh"(%1) loc("caf\\C3\\A9 \\221\\22")\n%2 = "onnx.Sin"(%0) loc("y")\n'
    assert placed(text, model).nodes_on == ['caf\u00e9 "1"']


@pytest.mark.parametrize(
    ("nodes", "named", "on_nnpa"),
    [
        ("p = MatMul(t, x) y = Identity(p)", "p", ["p"]),
        ("p = MatMul(t, x) y = Add(p, x)", "y", ["p", "y"]),
        (
            "q, s, z = DynamicQuantizeLinear(t) p = MatMulInteger(q, x, z, z) "
            "c = Cast <to = 1> (p) m = Mul(c, s) y = Add(m, x)",
            "y",
            ["q", "p", "m", "y"],
        ),
    ],
)
def test_a_quantised_product_counts_as_the_models_own_nodes_whatever_the_cpu_works_out_for_it(nodes, named, on_nnpa):
    model = parse(f"(float[1] x) => (float[1] y) {{ t = MatMul(x, x) {nodes} }}")
    operations = [
        ("onnx.MatMul", "t"),
        ("onnx.Div", named),
        ("zhigh.QuantizedStick", named),
        ("zhigh.QuantizedMatMul", named),
    ]
    Path("model.mlir").write_text("".join(f'%0 = "{operator}"(%1) loc("{name}")\n' for operator, name in operations))
    accelerator, sites = read_placement(Path("model.mlir"), model)
    assert (accelerator.nodes_on, accelerator.quantised, sites) == (on_nnpa, ["p"], {"quantizedmatmul": ["p"]})
    assert len(accelerator.nodes_on + accelerator.nodes_off) == len(model.graph.node)


def test_a_node_that_is_on_nnpa_in_part_is_still_one_node():
    text = '%0 = "zhigh.MatMul"(%1) loc("y")\n%2 = "onnx.Add"(%0) loc("y")\n'
    assert placed(text, parse("(float[1] x) => (float[1] y) { y = Gemm(x, x, x) }")).share == "1 of 1 node"


def test_without_a_model_the_calls_are_counted():
    assert [name.split()[0] for name in placed(WITH_LOCATIONS, None).nodes_on] == ["Conv2D", "MatMul"]


def test_rules_on_the_compilers_own_names_match_the_same_nodes_in_a_named_copy():
    def rule(name):
        return {"pattern": {"match": {"node_type": "onnx.*", "onnx_node_name": name}, "rewrite": {"device": "cpu"}}}

    def older(name):
        return {"device": "cpu", "node_type": "onnx.*", "onnx_node_name": name}

    own, copys = ["head", "onnx.Add_0", "onnx.Add_1"], ["head", "Add_1", "a.b"]
    for key, entry in (("nnpa_ops_config", rule), ("device_placement", older)):
        settings = {"compile_options": ["-O3"], key: list(map(entry, ["head", "Add_1", "onnx.Add_.", ".*"]))}
        expected = {"compile_options": ["-O3"], key: list(map(entry, ["head", "Add_1", r"a\.b", ".*"]))}
        assert renaming.for_the_copy(settings, own, copys) == expected
