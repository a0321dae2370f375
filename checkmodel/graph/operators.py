"""What is known about each operator, by ONNX's specification. A fact is a field, and an operator is a row.

What depends on a node's attributes or types is worked out in `arithmetic.py`. What one compiler or one device does
with an operator belongs to its backend.
"""

from __future__ import annotations

import functools
import re
from typing import Literal, NamedTuple

# What its values mean, where not every value is valid. `read/demands.py` has a rule for each.
Role = Literal[
    "index", "coordinates", "row", "embedding", "label", "class", "sequence length", "k", "count", "axes",
    "shape", "broadcast shape", "new shape", "sizes", "scales", "pads", "repeats", "split", "depth", "window length",
    "first", "limit", "start", "end", "step", "condition", "training mode", "ratio", "threshold", "shift",
    "scale", "variance", "divisor", "exponent", "subtrahend", "position", "lower bound", "upper bound", "mask",
    "diagonal", "boxes", "scores", "least score", "frame step", "rotation", "last position", "total length",
]  # fmt: skip
Action = Literal[
    "computes",  # two right implementations may round differently
    "casts",
    "moves",  # the result holds its operands' elements, in places that their values have no say in
    "picks",  # the result holds, but for their sign, those of its operands' elements that their values select
    "fills",  # the result holds given numbers
    "measures",  # the result is a size
    "tests",  # for what no rounding changes
    "compares",
    "chooses",  # like a comparison, it jumps where an operand crosses a threshold, and computes nothing before
    "encloses",  # its bodies do the work
]
# The elements behind one result, where they are more than one of each operand.
Span = Literal[
    "products", "recurrence", "window", "reduction", "axis", "normalised", "scattered", "interpolation", "steps",
    "long", "unknown",
]  # fmt: skip
EVERY = 2**31


class Operand(NamedTuple):
    role: Role | None = None
    # The shape that it must have. A list has one dimension, whose length is a rank or is fixed, and so is no size.
    form: Literal["scalar", "one element", "list", "per channel", "broadcast to the result"] | None = None
    is_passed: bool = False  # its elements reach the result as they are
    is_outline: bool = False  # only its shape or its type is read
    is_setting: bool = False  # it says what the node is to do, so it must never be rounded
    sets_size: bool = False  # a large value makes the result huge, or the run endless

    @property
    def is_short(self) -> bool:
        return self.form in ("scalar", "one element", "list")

    @property
    def steers(self) -> bool:
        """It gives sizes, axes or places, so training has not set it, and drawn values would not do."""
        return self.is_short or self.role in ("index", "coordinates", "sequence length", "position")


class Operator(NamedTuple):
    operands: tuple[Operand, ...] = ()  # any further ones are plain data
    is_variadic: bool = False  # any further ones are like the last
    action: Action = "computes"

    # Its values.
    keeps: Literal["order", "all"] | None = None  # every element of the first operand, perhaps even in its order
    is_unary: bool = False  # each result comes from the first operand's element in the same place
    is_conversion: bool = False  # the same numbers, perhaps in another type
    is_clamp: bool = False
    is_random: bool = False
    is_tree: bool = False
    jumps: bool = False  # it computes, and then decides by what it computed
    edges: tuple[float, ...] = ()  # operands at which its behaviour changes
    gives_wholes: bool = False
    takes_any_integer: bool = False  # none is so large that it overflows
    # How integers grow in it. Over a `span`, they also add up.
    growth: Literal["none", "sum", "product", "quotient", "remainder"] | None = None
    needs_elements: bool = False  # implementations disagree on its result for an empty operand
    has_neutral_result: bool = False  # ONNX says all the same what that is
    may_find_nothing: bool = False  # the values of its operands decide how many results there are
    orders_ties: bool = False  # ONNX says which of equal elements it takes first
    follows_largest: bool = False  # along its axes, only the elements near the largest count, so a mask can hide others
    has_own_masking: bool = False  # ONNX does not say which masks it takes
    variance: Literal["centred", "in one pass"] | None = None  # how ONNX's own formula takes one
    is_mean: bool = False  # or a sum, which may be divided next

    # Its rounding.
    is_basic: bool = False  # one of the four operations, which broadcast and are correctly rounded
    is_exact_on_wholes: bool = False  # on small ones, such as a mask's
    has_absolute_error: bool = False  # its usual approximations are accurate beside 1, not beside the result
    is_exponential: bool = False  # its usual approximations give up a little short of the ends of the range
    span: Span | None = None
    hides: Literal["sum", "squares"] | None = None  # these may overflow although its result does not
    erring_operands: int = 1  # through how many of the first an error enters its arithmetic
    takes_several_calls: bool = False  # on a device
    has_near_relation: bool = False  # which a device may put in its place

    # Quantisation.
    is_quantised: bool = False  # it reads or makes a quantised value
    gives_integers: bool = False  # from floats, by a scale

    def operand(self, slot: int) -> Operand:
        if slot < len(self.operands):
            return self.operands[slot]
        return self.operands[-1] if self.is_variadic else DATA


DATA = Operand()
PASSED = Operand(is_passed=True)
OUTLINE = Operand(is_outline=True)
PER_CHANNEL = Operand(form="per channel")
BROADCAST = Operand(form="broadcast to the result")
SCALAR = Operand(form="scalar")
LIST = Operand(form="list")
SETTING = Operand(form="scalar", is_setting=True)

INDEX = Operand("index")
COORDINATES = Operand("coordinates")
ROW = Operand("row")
EMBEDDING = Operand("embedding")
LENGTHS = Operand("sequence length")
AXES = Operand("axes", "list")
SCALE = Operand("scale")  # of a quantised value. Its zero point is the next operand
DIVISOR = Operand("divisor")
POSITION = Operand("position")  # in a sequence

SIZE = Operand(sets_size=True)
SIZES = Operand(form="list", sets_size=True)
SIZE_SETTING = Operand(form="scalar", is_setting=True, sets_size=True)
SIZE_SETTINGS = Operand(form="list", is_setting=True, sets_size=True)


def _meaning(role: Role, like: Operand) -> Operand:
    return like._replace(role=role)


_moves = functools.partial(Operator, action="moves", operands=(PASSED,))
_picks = functools.partial(Operator, action="picks", operands=(PASSED,))
_chooses = functools.partial(Operator, action="chooses")
_conversion = functools.partial(Operator, is_unary=True, is_conversion=True)
_casts = functools.partial(_conversion, action="casts", keeps="order", is_exact_on_wholes=True, erring_operands=0)
_basic = functools.partial(Operator, is_basic=True, erring_operands=0)
_function = functools.partial(Operator, is_unary=True)
_reduction = functools.partial(
    Operator, operands=(DATA, AXES), span="reduction", needs_elements=True, has_neutral_result=True
)
_global_pool = functools.partial(Operator, span="reduction", needs_elements=True)
_norm = functools.partial(Operator, span="normalised", hides="squares", variance="in one pass")
_quantiser = functools.partial(Operator, is_quantised=True, jumps=True, takes_any_integer=True)
_integer_kernel = functools.partial(_quantiser, gives_integers=True, erring_operands=EVERY)
_HALVES = (-2.5, -1.5, -1.0, -0.5, 0.0, 0.5, 1.0, 1.5, 2.5)
_SCALES = _meaning("scales", SIZE_SETTINGS)
_SCALED = (DATA, SCALE, DATA, DATA, SCALE, DATA, SCALE, DATA)  # two operands and the result, each with its zero point

# Operators with the same facts share a row. Those that have none but the defaults need no row.
ROWS: dict[str, Operator] = {
    # Moving.
    "Identity": _moves(keeps="order", is_unary=True, is_conversion=True),
    "Flatten": _moves(keeps="order"),
    "Reshape": _moves(operands=(PASSED, _meaning("shape", SIZES)), keeps="order"),
    "Squeeze Unsqueeze": _moves(operands=(PASSED, AXES), keeps="order"),
    "Transpose DepthToSpace SpaceToDepth": _moves(keeps="all"),
    "Expand": _moves(operands=(PASSED, _meaning("broadcast shape", SIZES)), keeps="all"),
    "Tile": _moves(operands=(PASSED, _meaning("repeats", SIZES)), keeps="all"),
    "Concat SequenceConstruct ai.onnx.ml.FeatureVectorizer": _moves(is_variadic=True),
    "Split": _moves(operands=(PASSED, _meaning("split", LIST))),
    "Slice": _moves(operands=(PASSED, _meaning("start", LIST), _meaning("end", LIST), AXES, _meaning("step", LIST))),
    "Pad": _moves(operands=(PASSED, _meaning("pads", SIZE_SETTINGS), SETTING, AXES)),
    "CenterCropPad": _moves(operands=(PASSED, SIZES)),
    "Gather GatherElements": _moves(operands=(PASSED, INDEX)),
    "GatherND": _moves(operands=(PASSED, COORDINATES)),
    "Scatter": _moves(operands=(PASSED, INDEX, PASSED)),
    "Trilu": _moves(operands=(PASSED, _meaning("diagonal", SCALAR))),
    "ReverseSequence": _moves(operands=(PASSED, LENGTHS)),
    "MaxUnpool": _moves(operands=(PASSED, DATA, SIZES)),
    "SequenceInsert": _moves(operands=(PASSED, PASSED, POSITION)),
    "SequenceAt SequenceErase": _moves(operands=(PASSED, POSITION)),
    "SplitToSequence ConcatFromSequence Optional OptionalGetElement": _moves(),
    "ai.onnx.ml.ArrayFeatureExtractor ai.onnx.ml.ZipMap": _moves(),
    # Picking.
    "Where": _picks(operands=(DATA, PASSED, PASSED)),
    "Min Max": _picks(is_variadic=True),
    "Abs": _picks(is_unary=True),
    "Neg": _picks(operands=(), is_unary=True, growth="none"),
    "Relu": _picks(is_unary=True, is_clamp=True),
    "Clip": _picks(
        operands=(PASSED, _meaning("lower bound", SETTING), _meaning("upper bound", SETTING)),
        is_unary=True,
        is_clamp=True,
    ),
    "Dropout": _picks(operands=(PASSED, _meaning("ratio", SETTING), _meaning("training mode", SETTING))),
    "ReduceMin": _reduction(operands=(PASSED, AXES), action="picks"),
    "ReduceMax": _reduction(operands=(PASSED, AXES), action="picks", follows_largest=True),
    "MaxPool": _picks(span="window"),
    "GlobalMaxPool": _picks(span="reduction", needs_elements=True),
    "Compress": _picks(may_find_nothing=True),
    "StringNormalizer ai.onnx.ml.Imputer": _picks(),
    # Other operators that round nothing.
    "Constant": Operator(action="fills"),
    "ConstantOfShape": Operator((_meaning("new shape", SIZES),), action="fills"),
    "EyeLike": Operator((OUTLINE,), action="fills"),
    "OneHot": Operator(
        (Operand("class"), SIZE_SETTING._replace(role="depth", form="one element"), LIST._replace(is_setting=True)),
        action="fills",
    ),
    "Shape Size": Operator((OUTLINE,), action="measures"),
    "IsNaN IsInf": Operator(action="tests", is_unary=True),
    "If Scan SequenceMap": Operator(action="encloses"),
    "Loop": Operator((_meaning("count", SIZE), Operand("condition")), action="encloses"),
    "Cast": _casts(operands=(PASSED,)),
    "CastLike": _casts(operands=(PASSED, OUTLINE)),
    # Deciding.
    "Equal Greater GreaterOrEqual Less LessOrEqual": Operator(action="compares", takes_any_integer=True),
    "ArgMax ArgMin": _chooses(takes_any_integer=True, needs_elements=True, orders_ties=True),
    "TopK": _chooses(operands=(DATA, _meaning("k", LIST)), takes_any_integer=True, growth="none", orders_ties=True),
    "NonZero": _chooses(takes_any_integer=True, may_find_nothing=True),
    "Unique": _chooses(takes_any_integer=True, growth="none"),
    "Floor Ceil Round": _chooses(is_unary=True, gives_wholes=True, edges=_HALVES),
    "Sign": _chooses(is_unary=True, gives_wholes=True, takes_any_integer=True),
    "ThresholdedRelu ai.onnx.ml.Binarizer ai.onnx.ml.LabelEncoder": _chooses(is_unary=True),
    "Hardmax": _chooses(orders_ties=True),
    "ai.onnx.ml.OneHotEncoder": _chooses(),
    "ai.onnx.ml.TreeEnsemble ai.onnx.ml.TreeEnsembleRegressor ai.onnx.ml.TreeEnsembleClassifier": _chooses(
        is_tree=True, takes_any_integer=True, span="unknown", erring_operands=0
    ),
    "Mod": Operator((DATA, DIVISOR), jumps=True, erring_operands=EVERY, growth="remainder"),
    "Shrink": _function(jumps=True),
    "NonMaxSuppression": Operator(
        (Operand("boxes"), Operand("scores"), Operand("count"), Operand("threshold"), Operand("least score")),
        jumps=True,
        may_find_nothing=True,
    ),
    "ai.onnx.ml.LinearClassifier ai.onnx.ml.SVMClassifier": Operator(jumps=True, span="unknown"),
    # Element by element.
    # A compiler may scale the operands of an addition in place of its result, and they may cancel.
    "Add": _basic(is_exact_on_wholes=True, erring_operands=2, growth="sum"),
    "Sub": _basic(operands=(DATA, Operand("subtrahend")), is_exact_on_wholes=True, erring_operands=2, growth="sum"),
    "Mul": _basic(is_exact_on_wholes=True, growth="product"),
    "Div": _basic(operands=(DATA, DIVISOR), growth="quotient"),
    "Sum": Operator(is_exact_on_wholes=True, erring_operands=EVERY, takes_several_calls=True),
    "Mean": Operator(hides="sum", erring_operands=EVERY, takes_several_calls=True),
    "Pow": Operator((DATA, Operand("exponent", is_setting=True)), takes_several_calls=True),
    "PRelu": Operator((DATA, BROADCAST)),
    "Exp Cosh": _function(is_exponential=True),
    "Log Sqrt Tan Atan Acosh Softsign HardSigmoid": _function(),
    "Sigmoid Tanh Sin Cos Sinh Asin Acos Asinh Atanh Elu Selu Celu Mish Swish": _function(has_absolute_error=True),
    "Erf Gelu": _function(has_absolute_error=True, has_near_relation=True),
    "Softplus": _function(has_absolute_error=True, has_near_relation=True, takes_several_calls=True),
    "HardSwish": _function(edges=(-3.0, 3.0)),
    "LeakyRelu": _function(takes_several_calls=True),
    "Reciprocal": _function(operands=(DIVISOR,), takes_several_calls=True),
    "Not BitwiseNot": _function(takes_any_integer=True, growth="none"),
    "BitwiseAnd BitwiseOr BitwiseXor": Operator(takes_any_integer=True, growth="sum"),
    "BitShift": Operator((DATA, Operand("shift"))),
    "ai.onnx.ml.Scaler": Operator(is_exact_on_wholes=True),
    # Summing.
    "MatMul": Operator(span="products", growth="product"),
    "Gemm": Operator((DATA, DATA, BROADCAST), span="products"),
    "Conv ConvTranspose": Operator((DATA, DATA, PER_CHANNEL), span="products"),
    "RNN GRU LSTM": Operator(
        (DATA, DATA, DATA, DATA, LENGTHS),
        span="recurrence",
        needs_elements=True,
        has_absolute_error=True,
        takes_several_calls=True,
    ),
    "AveragePool": Operator(span="window", hides="sum"),
    "LpPool": Operator(span="window", hides="squares"),
    "GlobalAveragePool": _global_pool(hides="sum", is_mean=True),
    "GlobalLpPool": _global_pool(hides="squares"),
    "ReduceSum": _reduction(is_exact_on_wholes=True, growth="none", is_mean=True),
    "ReduceMean": _reduction(hides="sum", is_mean=True, has_neutral_result=False),
    "ReduceLogSum": _reduction(hides="sum"),
    "ReduceL2": _reduction(hides="squares"),
    "ReduceL1": _reduction(growth="none"),
    "ReduceProd ReduceSumSquare": _reduction(),
    "ReduceLogSumExp": _reduction(has_absolute_error=True, follows_largest=True),
    "CumSum": Operator((DATA, _meaning("axes", SCALAR)), span="long", is_exact_on_wholes=True, growth="none"),
    "Softmax": Operator(span="axis", is_exponential=True, follows_largest=True),
    "LogSoftmax": Operator(span="axis", has_absolute_error=True, follows_largest=True),
    "Einsum": Operator(span="long", takes_several_calls=True),
    "Attention": Operator((DATA, DATA, DATA, Operand("mask")), span="long"),
    "RotaryEmbedding": Operator((DATA, DATA, DATA, Operand("rotation"))),
    "Det": Operator(span="long"),
    "STFT": Operator((DATA, _meaning("frame step", SIZE), DATA, _meaning("window length", SIZE)), span="long"),
    "DFT": Operator((DATA, SIZE), span="long"),
    "NegativeLogLikelihoodLoss": Operator((DATA, Operand("label")), span="long"),
    "SoftmaxCrossEntropyLoss": Operator((DATA, Operand("label")), span="long", has_absolute_error=True),
    "ScatterElements": Operator((DATA, INDEX), span="scattered", erring_operands=3, growth="none"),
    "ScatterND": Operator((DATA, COORDINATES), span="scattered", erring_operands=3, growth="none"),
    "Col2Im": Operator((DATA, SIZES, LIST)),
    # Normalising. Folded into weights, BatchNormalization is off alike at every pixel, which no mean evens out.
    "BatchNormalization": Operator((DATA, *[PER_CHANNEL] * 3, _meaning("variance", PER_CHANNEL)), erring_operands=4),
    "LayerNormalization": _norm(operands=(DATA, BROADCAST, BROADCAST), needs_elements=True),
    "InstanceNormalization": _norm(operands=(DATA, *[PER_CHANNEL] * 2), needs_elements=True, variance="centred"),
    "LpNormalization": Operator(span="axis", hides="squares"),
    "RMSNormalization": _norm(variance=None),
    "GroupNormalization MeanVarianceNormalization": _norm(),
    "LRN": Operator(hides="squares"),
    # Interpolating.
    # Resize has its scales second in opset 10, and third from then on.
    "Resize": Operator((DATA, _SCALES, _SCALES, _meaning("sizes", SIZE_SETTINGS)), span="interpolation"),
    "Upsample": Operator((DATA, _SCALES), span="interpolation"),
    "GridSample": Operator(span="interpolation", erring_operands=EVERY),
    "RoiAlign": Operator((DATA, DATA, ROW), span="interpolation", erring_operands=EVERY),
    "DeformConv": Operator(span="interpolation"),
    # Making values.
    "Range": Operator(
        (_meaning("first", SIZE_SETTING), _meaning("limit", SIZE_SETTING), _meaning("step", SIZE_SETTING)),
        span="steps",
        is_exact_on_wholes=True,
        erring_operands=0,
    ),
    "AffineGrid": Operator((DATA, SIZES)),
    "HannWindow HammingWindow BlackmanWindow": Operator((_meaning("window length", SIZE),)),
    "MelWeightMatrix": Operator((SIZE, SIZE)),
    "RandomNormal RandomUniform Bernoulli Multinomial": Operator(is_random=True),
    "RandomNormalLike RandomUniformLike": Operator((OUTLINE,), is_random=True),
    # Quantised.
    "QuantizeLinear com.microsoft.QuantizeLinear": _quantiser(
        operands=(DATA, SCALE), is_unary=True, is_conversion=True, gives_integers=True
    ),
    "DequantizeLinear com.microsoft.DequantizeLinear": _conversion(
        operands=(DATA, SCALE), is_quantised=True, takes_any_integer=True
    ),
    "DynamicQuantizeLinear": _quantiser(gives_integers=True, needs_elements=True),
    "QLinearMatMul": _integer_kernel(operands=_SCALED),
    "QLinearConv": _integer_kernel(operands=(*_SCALED, PER_CHANNEL)),
    "MatMulInteger ConvInteger": Operator(is_quantised=True, takes_any_integer=True),
    "com.microsoft.QAttention": _quantiser(span="unknown", erring_operands=EVERY, has_own_masking=True),
    "com.microsoft.GatherBlockQuantized": _quantiser(operands=(DATA, ROW), span="unknown"),
    "com.microsoft.EmbedLayerNormalization": Operator(
        (EMBEDDING, EMBEDDING, *[DATA] * 6, EMBEDDING), span="unknown", has_own_masking=True
    ),
    "com.microsoft.GroupQueryAttention": Operator(
        (*[DATA] * 5, Operand("last position"), Operand("total length")), span="unknown", has_own_masking=True
    ),
}
TABLE = {name: row for names, row in ROWS.items() for name in names.split()}

# Runtimes have many quantised operators of their own, and name them alike.
_BY_NAME = {
    "^(QLinear|QGemm)": _integer_kernel(),
    "Quantize": _quantiser(),
    "Dequantize|Integer|MatMulNBits": Operator(is_quantised=True),
    "Attention": Operator(has_own_masking=True),
}


@functools.lru_cache(maxsize=1024)
def named(name: str) -> Operator:
    """`name` has its domain in front, unless that is the standard one."""
    if name in TABLE:
        return TABLE[name]
    domain, _, own = name.rpartition(".")
    guess = next((row for pattern, row in _BY_NAME.items() if re.search(pattern, own)), Operator())
    return guess._replace(span="unknown") if domain else guess


def float_twin(op_type: str) -> str:
    """The operator whose work it does: MatMul for QLinearMatMul, MatMulInteger and MatMulNBits."""
    return re.sub(r"^(QLinear|Q(?=Gemm))|(Integer|IntegerToFloat|NBits)$", "", op_type)
