"""A callable as the reference, and what PyTorch's users have in hand."""

import importlib
import importlib.util

import numpy as np
import pytest
from helpers import codes, need, parse

from checkmodel import CheckFailed, UsageError, assert_close, check

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporters'
RELU = "(float[n,4] x) => (float[n,4] y) { y = Relu(x) }"


def test_a_numpy_function_is_a_reference_for_trials_and_data_sets():
    assert check(parse(RELU), backend="ort", golden=lambda x: np.maximum(x, 0), trials=3).samples.count == 3
    saturating = {"backend": "ort", "golden": lambda x: np.clip(x, 0, 6)}
    assert check(parse(RELU), trials=1, **saturating).passed and not check(parse(RELU), **saturating).passed
    inputs = [{"x": np.full((1, 4), value, np.float32)} for value in (1, 9)]
    assert check(parse(RELU), inputs=inputs, **saturating).samples.failed == 1


def test_a_callable_that_raises_is_a_failed_reference_and_one_that_returns_nothing_is_refused():
    inputs = {"x": np.ones((1, 4), np.float32)}
    result = check(parse(RELU), backend="ort", inputs=inputs, golden=lambda x: {}["absent"])
    assert result.status == "reference-failed" and "KeyError: 'absent'" in result.failure.message
    with pytest.raises(UsageError, match="returned nothing"):
        check(parse(RELU), backend="ort", golden=lambda x: None)
    extra = check(parse(RELU), backend="ort", golden=lambda x: (np.maximum(x, 0), x))
    assert [output.reason for output in extra.outputs] == [None, "missing"] * len(extra.input_sets)


def test_a_length_that_the_graph_itself_shows_is_still_doubted():
    text = "(float[1,seq,4] x) => (float[1,seq,4] y) { y = Add(x, positions) }"
    table = np.arange(4000, dtype=np.float32).reshape(1000, 4)
    model = parse(text, weights={"positions": table[:6]})
    result = check(model, backend="ort", thorough=True, golden=lambda x: x + table[: x.shape[1]])
    assert result.status in ("mismatch", "test-failed") and result.failing_trial


def test_inputs_that_are_named_after_its_parameters_come_by_name():
    def model(inputs):
        return parse(f"({inputs}) => (float[4] y) {{ y = Sub(a, b) }}")

    assert check(model("float[4] b, float[4] a"), backend="ort", golden=lambda a, b: a - b).passed
    assert not check(model("float[4] b, float[4] a"), backend="ort", golden=lambda b, a: b - a).passed
    assert check(model("float[4] a, float[4] b"), backend="ort", golden=lambda first, second: first - second).passed
    assert check(model("float[4] b, float[4] a"), backend="ort", golden=lambda A, B: A - B).passed
    assert not check(model("float[4] b, float[4] a"), backend="ort", golden=lambda B, A: B - A).passed


def test_a_callable_may_reuse_its_array():
    out = np.empty((1, 4), np.float32)
    assert check(parse(RELU), backend="ort", golden=lambda x: np.maximum(x, 0, out=out), trials=3).passed


@pytest.fixture
def torch():
    need(importlib.util.find_spec("torch"), "the torch-tests extra")
    module = importlib.import_module("torch")
    module.manual_seed(0)
    return module


def module_of(torch, forward, **parts):
    module = type("Net", (torch.nn.Module,), {"forward": forward})()
    for name, part in parts.items():
        setattr(module, name, part)
    return module


def traced(torch, module, inputs, axes):
    torch.onnx.export(module, inputs, "model.onnx", dynamo=False, input_names=list(axes), dynamic_axes=axes)
    return "model.onnx"


@pytest.mark.full
@pytest.mark.parametrize(
    ("forward", "is_sound"),
    [
        (lambda self, x: self.linear(x).sum(1) / x.shape[1], True),
        (lambda self, x: x.topk(3).indices, True),
        (lambda self, x: self.linear(x).sum(1) / int(x.shape[1]), False),
        (lambda self, x: self.linear(x).reshape(-1, int(x.shape[1]) * 4), False),
        (lambda self, x: self.linear(x) if x.mean() > -0.5 else -x, False),
    ],
)
def test_one_line_finds_a_length_or_a_branch_baked_into_an_export(torch, forward, is_sound):
    module = module_of(torch, forward, linear=torch.nn.Linear(4, 4))
    model = traced(torch, module, (torch.ones(1, 16, 4),), {"x": {0: "batch", 1: "seq"}})
    assert check(model, golden=module, trials=1).passed
    assert check(model, golden=module).passed == is_sound


@pytest.mark.full
def test_an_lstms_nested_tuples_and_tensors_that_need_gradients(torch):
    lstm, x = torch.nn.LSTM(3, 5), torch.randn(7, 1, 3, requires_grad=True)
    state = (torch.randn(1, 1, 5), torch.randn(1, 1, 5))
    model, tight = traced(torch, lstm, (x, state), {"x": {0: "seq"}}), {"rtol": 1e-4, "atol": 1e-5}
    y, (h, c) = lstm(x, state)
    assert check(model, inputs=(x, state), golden=(y, (h, c)), **tight).passed
    assert not check(model, inputs=(x, state), golden=(y, (c, h)), **tight).passed
    assert check(model, golden=lambda x, h, c: lstm(x, (h, c)), thorough=True).passed
    flat = [part.detach().numpy() for part in (y, h, c)]
    assert_close(flat, (y, (h, c)))
    with pytest.raises(CheckFailed):
        assert_close(flat, (y, (c, h)))


@pytest.mark.full
def test_bfloat16(torch):
    x = torch.randn(3, 4).bfloat16()
    model = parse("(bfloat16[n,4] x) => (bfloat16[4,n] y) { y = Transpose(x) }")
    assert check(model, inputs={"x": x}, golden={"y": x.T}, rtol=0, atol=0).passed
    assert check(model, golden=lambda x: torch.transpose(x, 0, 1), rtol=0, atol=0).passed
    assert_close(x, x.clone())
    linear = torch.nn.Linear(4, 4)
    single = traced(torch, linear, (x.float(),), {"x": {0: "n"}})
    assert check(single, golden=linear.bfloat16(), cast_io=True).passed
    with torch.no_grad():
        linear.weight *= 1.1
    assert check(single, golden=linear, cast_io=True).status == "mismatch"


@pytest.mark.full
def test_a_module_in_training_mode_is_evaluated_and_left_as_it_was(torch):
    module = torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.Dropout(), torch.nn.ReLU(inplace=True))
    model = traced(torch, module, (torch.ones(2, 4),), {"x": {0: "batch"}})
    result = check(model, golden=module, thorough=True)
    assert result.passed and "reference-differs" in codes(result)
    assert module[1].training and module[0].num_batches_tracked == 0


@pytest.mark.full
def test_an_exported_decoder_with_its_cache(torch):
    import transformers

    settings = transformers.GPT2Config(vocab_size=50, n_positions=40, n_embd=8, n_layer=2, n_head=2)
    decoder = transformers.GPT2LMHeadModel(settings).eval()

    def forward(self, input_ids, attention_mask):
        found = self.decoder(input_ids=input_ids, attention_mask=attention_mask)
        return found.logits, *(part for layer in found.past_key_values for part in layer[:2])

    names = ["logits", *(f"present.{layer}.{part}" for layer in range(2) for part in ("key", "value"))]
    ids = torch.randint(50, (2, 5))
    program = torch.onnx.export(
        module_of(torch, forward, decoder=decoder).eval(),
        (ids, torch.ones_like(ids)),
        output_names=names,
        dynamic_shapes=[{0: "batch", 1: "seq"}] * 2,
        verbose=False,
    )
    result = check(program, golden=decoder, thorough=True)
    assert result.passed, result
    assert {output.name for output in result.outputs} == set(names)
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    assert check(program, inputs=inputs, golden=decoder(**inputs), rtol=1e-4, atol=1e-6).passed
    with torch.no_grad():
        decoder.transformer.h[1].attn.c_attn.bias[8:16] += 0.1  # the keys', which no softmax notices
    failed = {output.name for output in check(program, golden=decoder, trials=1).outputs if not output.passed}
    assert failed == {"present.1.key"}


@pytest.mark.full
def test_a_padded_encoder_whose_parameters_have_capitals(torch):
    def forward(self, Source, Mask=None, Padding=None):
        return self.encoder(Source, mask=Mask, src_key_padding_mask=Padding)

    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    module = module_of(torch, forward, encoder=torch.nn.TransformerEncoder(layer, 1)).eval()
    source, padding = torch.randn(2, 4, 8), torch.arange(4) >= torch.tensor([[4], [2]])
    program = torch.onnx.export(module, (source,), kwargs={"Padding": padding}, verbose=False)
    given = {"inputs": {"source": source, "padding": padding}, "rtol": 1e-4, "atol": 1e-5}
    assert check(program, golden=module, **given).passed
    with torch.no_grad():
        assert not module(source, Padding=padding)[1, 2:].any()  # the user still gets the fused path
        module.encoder.layers[0].norm2.bias += 0.01
    assert check(program, golden=module, **given).status == "mismatch"


@pytest.mark.full
def test_a_causal_model_is_the_reference_for_steps_as_it_is(torch):
    import transformers

    settings = transformers.GPT2Config(vocab_size=50, n_positions=40, n_embd=8, n_layer=2, n_head=2)
    decoder = transformers.GPT2LMHeadModel(settings).eval()

    def forward(self, input_ids, attention_mask, position_ids, past):
        cache = transformers.DynamicCache()
        for layer in range(2):
            cache.update(*past[2 * layer : 2 * layer + 2], layer)
        found = self.decoder(input_ids, cache, attention_mask=attention_mask, position_ids=position_ids)
        return found.logits, *(part for layer in cache for part in layer[:2])

    parts = [f"{layer}.{part}" for layer in range(2) for part in ("key", "value")]
    ids, new = torch.randint(50, (2, 5)), {0: "batch", 1: "seq"}
    program = torch.onnx.export(
        module_of(torch, forward, decoder=decoder).eval(),
        (ids, torch.ones(2, 8, dtype=torch.long), ids % 8, [torch.randn(2, 2, 3, 4) for _ in parts]),
        input_names=["input_ids", "attention_mask", "position_ids", *(f"past_key_values.{own}" for own in parts)],
        output_names=["logits", *(f"present.{own}" for own in parts)],
        dynamic_shapes=[new, {0: "batch", 1: "total"}, new, [{0: "batch", 2: "past"}] * 4],
        verbose=False,
    )
    program.save("model.onnx")  # in memory, it shares the module's weights
    result = check("model.onnx", golden=decoder, steps=6)
    assert result.passed and len(result.steps) == 6 and result.input_sets[1].name == "padded-steps", result
    with torch.no_grad():
        decoder.transformer.wpe.weight[11] *= 2
    assert check("model.onnx", golden=decoder, steps=6, prompts=[[1] * 7]).first_failing_step == 2  # a row of 10
