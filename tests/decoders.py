"""Small models with state, in the exporters' layouts. `edits` plant faults in their text."""

import json
from pathlib import Path

import numpy as np
from helpers import floats, parse, save

VOCABULARY, LAYERS = 48, 2
STATE = {
    f"present.{layer}.{kind}": f"past_key_values.{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value")
}

_CONSTANTS = """int64[4] in_heads = {0, 0, 2, 8}, int64[3] joined = {0, 0, 16}, int64[2] middle = {1, 2},
    int64[1] second = {1}, int64 one = {1}, int64 zero = {0}, float lowest = {-10000}, float nothing = {0},
    float scale = {0.35}, float nudge = {1.001}, float grid = {4096}, int64 ten = {10}"""
_START = """
    tokens = Gather(table, input_ids)
    places = Gather(positions, position_ids)
    x0 = Add(tokens, places)
    new_shape = Shape(input_ids)
    mask_shape = Shape(attention_mask)
    new = Gather(new_shape, one)
    total = Gather(mask_shape, one)
    past = Sub(total, new)
    key_slots = Range(zero, total, one)
    query_row = Range(past, total, one)
    query_slots = Unsqueeze(query_row, second)
    causal = LessOrEqual(key_slots, query_slots)
    mask = Cast<to = 9>(attention_mask)
    live = Unsqueeze(mask, middle)
    seen = And(causal, live)
    bias = Where(seen, nothing, lowest)
"""
_HEADS = """
    {0}_flat@ = MatMul(normal@, w{0}@)
    {0}_split@ = Reshape({0}_flat@, in_heads)
    {0}@ = Transpose<perm = [0, 2, 1, 3]>({0}_split@)
"""
_LAYER = f"""
    normal@ = LayerNormalization(x@, gain)
    {"".join(map(_HEADS.format, "qkv"))}
    "present.@.key" = Concat<axis = 2>("past_key_values.@.key", k@)
    "present.@.value" = Concat<axis = 2>("past_key_values.@.value", v@)
    turned@ = Transpose<perm = [0, 1, 3, 2]>("present.@.key")
    products@ = MatMul(q@, turned@)
    scaled@ = Mul(products@, scale)
    masked@ = Add(scaled@, bias)
    shares@ = Softmax(masked@)
    mixed@ = MatMul(shares@, "present.@.value")
    back@ = Transpose<perm = [0, 2, 1, 3]>(mixed@)
    merged@ = Reshape(back@, joined)
    out@ = MatMul(merged@, wo@)
    x# = Add(x@, out@)
"""

# Each is right on a past that is drawn, or on a prompt alone, or without padding.
SEES_THE_FUTURE = {
    "seen = And(causal, live)": """is_first = Equal(past, zero)
        lax = Or(causal, is_first)
        seen = And(lax, live)"""
}
IGNORES_PADDING = {"mask = Cast<to = 9>(attention_mask)": "mask = GreaterOrEqual(attention_mask, zero)"}
FORGETS_AFTER_TEN = {
    "seen = And(causal, live)": """age = Sub(query_slots, key_slots)
        young = Less(age, ten)
        window = And(causal, young)
        seen = And(window, live)"""
}
# A prompt's logits are right, and what it leaves in the second layer's cache is not.
SPOILS_A_CACHE = {
    '"present.1.value" = Concat<axis = 2>("past_key_values.1.value", v1)': """
        values = Concat<axis = 2>("past_key_values.1.value", v1)
        "present.1.value" = Mul(values, nudge)""",
    'MatMul(shares1, "present.1.value")': "MatMul(shares1, values)",
}
# Sound: only a query that may see no key gets another result.
OTHER_AT_PADDING = {"float lowest = {-10000}": "float lowest = {-1e30}"}
# Other ways to say which slots hold a token.
ADDITIVE_MASK = {
    "int64[batch, total_length] attention_mask": "float[batch, total_length] attention_mask",
    "mask = Cast<to = 9>(attention_mask)": "",
    "Unsqueeze(mask, middle)": "Unsqueeze(attention_mask, middle)",
    "seen = And(causal, live)": "ahead = Where(causal, nothing, lowest)",
    "bias = Where(seen, nothing, lowest)": "bias = Add(ahead, live)",
}
SQUARE_MASK = {
    "int64[batch, total_length] attention_mask": "float[batch, 1, length, total_length] attention_mask",
    "total = Gather(mask_shape, one)": "total = Gather(mask_shape, three)",
    "int64 ten = {10}": "int64 three = {3}",
    "mask = Cast<to = 9>(attention_mask)": "",
    "live = Unsqueeze(mask, middle)": "",
    "seen = And(causal, live)": "",
    "bias = Where(seen, nothing, lowest)": "bias = Identity(attention_mask)",
}
INVERTED_MASK = {
    "int64[batch, total_length] attention_mask": "bool[batch, total_length] attention_mask",
    "Cast<to = 9>(attention_mask)": "Not(attention_mask)",
    "attention_mask": "key_padding_mask",
}
CLAMPED_MASK = SQUARE_MASK | {"bias = Where(seen, nothing, lowest)": "bias = Max(attention_mask, lowest)"}
ONE_HIDES = ADDITIVE_MASK | {
    "bias = Where(seen, nothing, lowest)": "low = Mul(live, lowest) bias = Add(ahead, low)",
}
TRUE_HIDES = {old: new for old, new in INVERTED_MASK.items() if old != "attention_mask"}
TRUE_KEEPS = {
    "int64[batch, total_length] attention_mask": "bool[batch, total_length] attention_mask",
    "attention_mask": "key_padding_mask",
}
NO_MASK = {
    "int64[batch, total_length] attention_mask,": "",
    "mask_shape = Shape(attention_mask)": 'mask_shape = Shape<start = 1>("past_key_values.0.key")',
    "total = Gather(mask_shape, one)": "past = Gather(mask_shape, one)",
    "past = Sub(total, new)": "total = Add(past, new)",
    "mask = Cast<to = 9>(attention_mask)": "",
    "live = Unsqueeze(mask, middle)": "",
    "And(causal, live)": "Identity(causal)",
}
# The same for real tokens, and a compiler for fixed shapes can work out every size.
WITHOUT_RANGE = {
    "key_slots = Range(zero, total, one)": """counts = CumSum(attention_mask, one)
        key_row = Sub(counts, one)
        key_slots = Unsqueeze(key_row, middle)""",
    "query_row = Range(past, total, one)": "",
    "Unsqueeze(query_row, second)": "Unsqueeze(position_ids, outer)",
    "int64[1] second = {1}": "int64[2] outer = {1, 3}",
}


def edited(text, edits):
    for old, new in dict(edits).items():
        assert old in text, old
        text = text.replace(old, new)
    return text


def decoder_model(edits=(), positions=256, noise=0.0):
    """In optimum's layout. `noise` moves the weights, as quantising them would."""
    caches = [
        ", ".join(f'float[batch, 2, {length}, 8] "{name}"' for name in names)
        for length, names in (("past_length", STATE.values()), ("total_length", STATE))
    ]
    layers = "".join(_LAYER.replace("@", str(layer)).replace("#", str(layer + 1)) for layer in range(LAYERS))
    text = f"""(int64[batch, length] input_ids, int64[batch, total_length] attention_mask,
        int64[batch, length] position_ids, {caches[0]}) => (float[batch, length, {VOCABULARY}] logits, {caches[1]})
        <{_CONSTANTS}> {{ {_START} {layers} logits = MatMul(x{LAYERS}, head) }}"""
    shapes = {f"w{kind}{layer}": (16, 16) for kind in "qkvo" for layer in range(LAYERS)} | {"head": (16, VOCABULARY)}
    weights = {
        name: floats(*shape, seed=seed, scale=0.3) + floats(*shape, seed=100 + seed, scale=noise)
        for seed, (name, shape) in enumerate(shapes.items())
    }
    tables = {"table": floats(VOCABULARY, 16, seed=50), "positions": floats(positions, 16, seed=51)}
    return parse(edited(text, edits), weights=weights | tables | {"gain": np.ones(16, np.float32)})


def decoder(path="model.onnx", edits=(), **settings):
    return save(decoder_model(edits, **settings), path)


_LSTM = """(float[4, 1, 6] x, float[1, 1, 8] h0, float[1, 1, 8] c0) => (float[4, 1, 1, 8] y, float[1, 1, 8] hn,
    float[1, 1, 8] cn) { y, hn, cn = LSTM<hidden_size = 8>(x, w, r, "", "", h0, c0) }"""
_SUM = """(float[3] x, float[3] before) => (float[3] y, float[3] after) <float grid = {1024}> {
    size = Abs(x)
    sum = Add(before, size)
    after = Identity(sum)
    y = Neg(sum)
}"""
ROUNDS_DOWN = {
    "after = Identity(sum)": """large = Mul(sum, grid)
        whole = Floor(large)
        after = Div(whole, grid)"""
}


def lstm(path="model.onnx", edits=()):
    weights = {"w": floats(1, 32, 6, scale=0.5), "r": floats(1, 32, 8, seed=1, scale=0.5)}
    return save(edited(_LSTM, edits), path, weights=weights)


def running_sum(path="model.onnx", edits=()):
    """Only --state can tell that `after` feeds `before`."""
    return save(edited(_SUM, edits), path)


def tokenizer(path="tokenizer.json", size=VOCABULARY):
    """Its words are w0, w1 and so on."""
    words = {f"w{number}": number for number in range(size)}
    model = {"type": "WordLevel", "vocab": words, "unk_token": "w0"}
    Path(path).write_text(json.dumps({"version": "1.0", "pre_tokenizer": {"type": "Whitespace"}, "model": model}))
    return Path(path)
