"""Small models with the patterns of publicly reported ONNX Runtime faults, among innocent nodes.

They fail on the version in constraints.txt. A later version may mend them.
"""

from typing import NamedTuple

import numpy as np
from helpers import floats, parse


class Bug(NamedTuple):
    body: str  # from `a` to `b`
    opset: int
    weights: dict
    nodes: set
    passes: list
    level: str
    error: tuple | None = None  # the stage and words of the message; None for wrong values

    @property
    def exit_code(self):
        return 3 if self.error else 1


BUGS = {
    "double-qdq": Bug(  # microsoft/onnxruntime#25259
        """q1 = QuantizeLinear(a, coarse, zero)
           d1 = DequantizeLinear(q1, coarse, zero)
           q2 = QuantizeLinear(d1, fine, zero)
           b = DequantizeLinear(q2, fine, zero)""",
        19,
        {"coarse": np.float32(0.5), "fine": np.float32(1 / 64), "zero": np.uint8(128)},
        {"q1", "d1", "q2", "b"},
        ["DoubleQDQPairsRemover"],
        "-O1",
    ),
    "layer-norm": Bug(  # microsoft/onnxruntime#30513
        """mean = ReduceMean <axes = [-1], keepdims = 0> (a)
           centred = Sub(a, mean)
           square = Pow(centred, two)
           variance = ReduceMean <axes = [-1], keepdims = 0> (square)
           padded = Add(variance, epsilon)
           deviation = Sqrt(padded)
           normal = Div(centred, deviation)
           scaled = Mul(normal, gamma)
           b = Add(scaled, beta)""",
        17,
        {"two": np.float32(2), "epsilon": np.float32(1e-5), "gamma": 1 + floats(8, scale=0.1), "beta": floats(8)},
        {"mean", "centred", "square", "variance", "padded", "deviation", "normal", "scaled", "b"},
        ["LayerNormFusionL1"],
        "-O1",
    ),
    "relu-clip": Bug(  # microsoft/onnxruntime#11836
        """wide = Cast <to = 11> (a)
           positive = Relu(wide)
           clipped = Clip(positive, low, high)
           b = Cast <to = 1> (clipped)""",
        17,
        {"low": np.float64(0.1), "high": np.float64(0.6)},
        {"positive", "clipped"},
        ["FuseReluClip"],
        "-O1",
        ("load", "Unexpected data type for Clip"),
    ),
    "widening-scale": Bug(  # microsoft/onnxruntime#31980
        """column = ReduceMax <axes = [1]> (a)
           square = Pow(column, two)
           variance = ReduceMean <axes = [-1]> (square)
           padded = Add(variance, epsilon)
           deviation = Sqrt(padded)
           normal = Div(column, deviation)
           b = Mul(normal, gamma)""",
        17,
        {"two": np.float32(2), "epsilon": np.float32(1e-5), "gamma": 1 + floats(8, scale=0.1)},
        {"square", "variance", "padded", "deviation", "normal", "b"},
        ["SimplifiedLayerNormFusion"],
        "-O2",
        ("run", "while running SimplifiedLayerNormalization"),
    ),
    "idle-cast": Bug(  # microsoft/onnxruntime#32416: it fails to load, but inside a body it fails to run
        """same = Cast <to = 1> (a)
           divisor = Exp(a)
           inverse = Div(unit, divisor)
           b = Mul(inverse, same)""",
        17,
        {"unit": np.float32(1)},
        {"same", "inverse", "b"},
        ["CastElimination"],
        "-O1",
        ("load", "Node input 'same' is not a graph input"),
    ),
}
BEFORE = "mixed = MatMul(x, w1)\n a = Tanh(mixed)\n"
AFTER = "\n turned = MatMul(b, w2)\n y = Softsign(turned)\n other = Cos(mixed)"


def weights_of(bug):
    return {"w1": floats(8, 8, seed=1, scale=5), "w2": floats(8, 8, seed=2), **bug.weights}


def model_with(name):
    bug = BUGS[name]
    text = f"(float[8,8] x) => (float[8,8] y, float[8,8] other) {{ {BEFORE}{bug.body}{AFTER} }}"
    return parse(text, bug.opset, weights_of(bug))
