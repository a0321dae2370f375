"""A stand-in for ONNX Runtime's CUDA and TensorRT providers. No GPU is involved: it rounds as one does, on the CPU.

As a Python's sitecustomize, it adds the two to the real onnxruntime. Products take their float32 operands in TF32.
TensorRT sums a float16 MatMul term by term in float16, and with trt_fp16_enable it rounds every value to 11 bits.
"""

import os
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
from onnx.helper import make_node

CUDA, TENSORRT, CPU = "CUDAExecutionProvider", "TensorrtExecutionProvider", "CPUExecutionProvider"
OPTIONS = {CUDA: {"use_tf32": "1", "device_id": "0"}, TENSORRT: {"trt_fp16_enable": "0", "device_id": "0"}}
PRODUCTS = ("MatMul", "Gemm", "Conv")
Real = onnxruntime.InferenceSession


def to_11_bits(value, result):
    """Veltkamp's split."""
    return [
        make_node("Mul", [value, "split"], [f"{result}/a"]),
        make_node("Sub", [f"{result}/a", value], [f"{result}/b"]),
        make_node("Sub", [f"{result}/a", f"{result}/b"], [result]),
    ]


def summed_in_halves(node, terms):
    """Of two matrices."""
    (left, right), name, nodes = node.input, node.output[0], []
    for side, operand, axis in (("left", left, 1), ("right", right, 0)):
        nodes.append(make_node("Cast", [operand], [f"{name}/{side}"], to=1))
        nodes.append(make_node("Split", [f"{name}/{side}"], [f"{name}/{side}{at}" for at in range(terms)], axis=axis))
    total = "nothing"
    for at in range(terms):
        nodes.append(make_node("Mul", [f"{name}/left{at}", f"{name}/right{at}"], [f"{name}/term{at}"]))
        nodes.append(make_node("Add", [total, f"{name}/term{at}"], [f"{name}/exact{at}"]))
        nodes += to_11_bits(f"{name}/exact{at}", total := f"{name}/sum{at}")
    return [*nodes, make_node("Cast", [total], [name], to=10)]


def rewritten(model, provider, options):
    uses_tf32 = options.get("use_tf32", "1") == "1" and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
    uses_halves = options.get("trt_fp16_enable") == "1"
    halves = {tensor.name: tensor.dims for tensor in model.graph.initializer if tensor.data_type == 10}
    nodes = []
    for at, node in enumerate(model.graph.node):
        if not halves.keys().isdisjoint(node.input):
            is_summed = provider == TENSORRT and node.op_type == "MatMul"
            nodes += summed_in_halves(node, halves[node.input[1]][0]) if is_summed else [node]
            continue
        for slot in (0, 1) if node.op_type in PRODUCTS and (uses_tf32 or uses_halves) else ():
            nodes += to_11_bits(node.input[slot], f"rounded{at}/{slot}")
            node.input[slot] = f"rounded{at}/{slot}"
        nodes.append(node)
        if uses_halves:
            nodes += to_11_bits(f"exact{at}", node.output[0])
            node.output[0] = f"exact{at}"
    graph = onnx.GraphProto(node=nodes)
    del model.graph.node[:]
    model.graph.node.extend(graph.node)
    for name, value in (("split", 2**13 + 1), ("nothing", 0)):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(value, np.float32), name))
    return model.SerializeToString()


class Session(Real):
    def __init__(self, model, settings, providers, options=({},), **more):
        self.provider, self.options = providers[0], OPTIONS.get(providers[0], {}) | options[0]
        if self.provider != CPU:
            proto = onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(model)
            self.taken = [SimpleNamespace(name=node.name, op_type=node.op_type) for node in proto.graph.node]
            model = rewritten(proto, self.provider, self.options)
            settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        super().__init__(model, settings, [CPU], **more)

    def get_providers(self):
        return [self.provider]

    def get_provider_options(self):
        return {self.provider: self.options}

    def get_provider_graph_assignment_info(self):
        return [SimpleNamespace(ep_name=self.provider, get_nodes=lambda: self.taken)]


onnxruntime.InferenceSession = Session
onnxruntime.get_available_providers = lambda: [TENSORRT, CUDA, CPU]
