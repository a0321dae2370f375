"""Models with state, over many steps."""

import json
from pathlib import Path

import decoders
import numpy as np
import onnxruntime
import pytest
from decoders import STATE, VOCABULARY, decoder, lstm, running_sum, tokenizer
from helpers import call, floats, outcomes, save, suite

from checkmodel import Session, UsageError, check

PROMPTS = [[3, 9, 27], [5, 25, 29, 1, 5, 7]]
FAULTS = ["SEES_THE_FUTURE", "IGNORES_PADDING", "FORGETS_AFTER_TEN", "SPOILS_A_CACHE"]


def against(edits, *words, **settings):
    return call("-m", decoder(), "--test-model", decoder("other.onnx", edits, **settings), *words)


def names(done):
    return [own["name"] for own in done.json["input_sets"]]


def prompts_file(prompts=PROMPTS):
    Path("prompts.json").write_text(json.dumps(prompts))
    return "prompts.json"


def test_a_decoder_gets_steps_after_its_drawn_sets_with_no_option():
    done = call("-m", decoder())
    assert done.code == 0 and done.json["state"] == STATE and done.json["first_failing_step"] is None
    assert names(done)[0] == "first" and names(done)[-4:] == ["steps", "padded-steps", "long-steps", "one-token"]
    assert [(step["index"], step["passed"], step["same_token"]) for step in done.json["steps"]] == [
        (index, True, True) for index in range(8)
    ]
    assert "present.0.key" not in done.out or "present.1.value" not in done.out  # the state is one line


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("words", [[], ["--steps", 12]])
def test_a_fault_that_needs_steps_is_found(fault, words):
    done = against(getattr(decoders, fault), *words)
    assert done.code == 1 and not done.json["steps"][done.json["first_failing_step"]]["passed"]


def test_the_first_failing_step_is_the_one_that_reaches_the_fault():
    done = against(decoders.FORGETS_AFTER_TEN, "--steps", 12, "--prompts", prompts_file(PROMPTS[:1]))
    # The padded batch has a row of six tokens, whose eleventh comes at step 5.
    assert [step["passed"] for step in done.json["steps"]] == [True] * 5 + [False] * 7


def test_padded_positions_are_not_judged():
    assert against(decoders.OTHER_AT_PADDING, "--steps", 6).code == 0


MASKS = ["ADDITIVE_MASK", "SQUARE_MASK", "CLAMPED_MASK", "INVERTED_MASK", "ONE_HIDES", "TRUE_HIDES", "TRUE_KEEPS"]


@pytest.mark.parametrize("form", [*MASKS, {"attention_mask": "attn"}])
def test_each_form_of_a_mask_hides_the_padding_and_nothing_else(form):
    edits = getattr(decoders, form) if isinstance(form, str) else form
    other = ["--test-model", decoder("usual.onnx"), "--steps", 4]
    done = call("-m", decoder(edits=edits), *other)
    assert done.code == 0 and "padded-steps" in names(done) and not done.json["first_other_token"]
    assert call("-m", "usual.onnx", "--test-model", "model.onnx").code == 0
    assert call("-m", "model.onnx", "--test-model", decoder("lax.onnx", decoders.IGNORES_PADDING)).code == 1


def test_a_model_that_reads_the_same_mask_otherwise_is_at_fault():
    keeps = {"int64[batch, total_length] attention_mask": "bool[batch, total_length] attention_mask"}
    words = ["-m", decoder(edits=keeps), "--test-model", decoder("turned.onnx", decoders.TRUE_HIDES), "--steps", 2]
    assert call(*words).code == 1
    assert call("-m", decoder(edits=decoders.SQUARE_MASK), "--steps", 2, "--save-ref", "ref").code == 0
    deaf = decoders.SQUARE_MASK | {"Identity(attention_mask)": "Where(causal, nothing, lowest)"}
    assert call("-m", decoder("deaf.onnx", deaf), "--golden", "ref").code == 1


def test_the_mask_of_an_encoder_is_drawn_in_its_own_form():
    cross = {
        "int64[batch, length] position_ids,": """int64[batch, length] position_ids,
            float[batch, 5, 16] encoder_states, float[batch, 5] encoder_mask,""",
        "x0 = Add(tokens, places)": """own = Add(tokens, places)
            keys = Transpose<perm = [0, 2, 1]>(encoder_states)
            scores = MatMul(own, keys)
            spread = Unsqueeze(encoder_mask, second)
            hidden = Add(scores, spread)
            weights = Softmax(hidden)
            found = MatMul(weights, encoder_states)
            x0 = Add(own, found)""",
    }
    # The first is right for ones and zeros, and the second for a mask that is added.
    for clamp, code in (("Max(spread, nothing)", 1), ("Min(spread, nothing)", 0)):
        other = decoder("other.onnx", cross | {"hidden = Add(scores, spread)": f"c = {clamp} hidden = Add(scores, c)"})
        assert call("-m", decoder(edits=cross), "--test-model", other, "--steps", 2).code == code


def test_a_given_square_mask_must_be_causal():
    words = ["-m", decoder(edits=decoders.SQUARE_MASK), "--inputs", "ids.npz", "--steps", 2]
    causal = np.tri(4, dtype=bool)
    packed = causal & np.equal.outer([0, 0, 1, 1], [0, 0, 1, 1])
    for seen, code in ((causal, 0), (causal & [False, True, True, True], 0), (causal | True, 2), (packed, 2)):
        np.savez("ids.npz", input_ids=[[1, 2, 3, 4]], attention_mask=np.where(seen, 0, -1e9).astype("f4")[None, None])
        assert call(*words).code == code


def test_an_export_that_has_lost_its_mask_fails_on_a_padded_batch():
    done = against(decoders.NO_MASK)
    assert done.code == 1 and "padded-steps" in done.out
    assert "choose the same" not in done.out and done.json["steps"][0]["kl"] > 0.001
    assert against(decoders.NO_MASK | {"[batch,": "[1,"}).code == 0  # which can take no batch


@pytest.mark.parametrize("has_tokenizer", [False, True])
@pytest.mark.parametrize("words", [["--steps", 2], ["--require", "logits:kl<=1e-6"], []])
def test_steps_that_replace_the_sets_have_a_long_prompt_too(words, has_tokenizer):
    if has_tokenizer:
        tokenizer()
    window = decoders.FORGETS_AFTER_TEN | {"ten = {10}": "ten = {100}"}
    other_layout = {} if words else {"attention_mask": "attn_mask"}
    done = against(window | other_layout, *words)
    assert done.code == 1 and "first" not in names(done)
    assert against(other_layout, *words).code == 0


def test_logits_with_the_vocabulary_in_the_middle_are_compared_as_any_output():
    turned = {
        f"float[batch, length, {VOCABULARY}] logits": f"float[batch, {VOCABULARY}, length] logits",
        "logits = MatMul(x2, head)": "rows = MatMul(x2, head) logits = Transpose<perm = [0, 2, 1]>(rows)",
    }
    model, faulty = decoder(edits=turned), decoder("faulty.onnx", turned | decoders.SEES_THE_FUTURE)
    assert (call("-m", model).code, call("-m", model, "--test-model", faulty).code) == (0, 1)


def by_hand(models, prompt, steps):
    """Each step's last logits, for each model. All follow the first one's tokens."""
    sessions = [onnxruntime.InferenceSession(model) for model in models]
    caches = [dict.fromkeys(STATE.values(), np.zeros((1, 2, 0, 8), np.float32)) for _ in models]
    tokens, past = list(prompt), 0
    for _ in range(steps):
        feed = {"input_ids": np.array([tokens[past:]]), "attention_mask": np.ones((1, len(tokens)), np.int64)}
        feed["position_ids"] = np.arange(past, len(tokens))[None]
        outputs = [session.run(None, feed | cache) for session, cache in zip(sessions, caches, strict=True)]
        caches = [dict(zip(STATE.values(), own[1:], strict=True)) for own in outputs]
        yield (logits := [own[0][0, -1].astype(np.float64) for own in outputs])
        tokens, past = [*tokens, int(logits[0].argmax())], len(tokens)


def test_the_figures_are_those_of_a_loop_written_by_hand():
    words = ["--steps", 20, "--prompts", prompts_file(), "--require", "logits:top1>=0.5", "--require", "logits:kl<=1"]
    done = against({}, *words, noise=0.03)
    logits = np.array([list(by_hand(["model.onnx", "other.onnx"], prompt, 20)) for prompt in PROMPTS])
    logs = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
    kl = (np.exp(logs[:, :, 0]) * (logs[:, :, 0] - logs[:, :, 1])).sum(-1)
    same = logits[:, :, 0].argmax(-1) == logits[:, :, 1].argmax(-1)
    assert done.code == 0 and 0.5 < same.mean() < 1
    measured = {own["name"]: own["value"] for own in done.json["measures"]}
    assert measured == pytest.approx({"top1": same.mean(), "kl": kl.mean()}, rel=1e-3)
    assert [step["kl"] for step in done.json["steps"]] == pytest.approx(kl.mean(0), rel=1e-3)
    assert [step["same_token"] for step in done.json["steps"]] == list(same.all(0))
    other = done.json["first_other_token"]
    ours, theirs = logits[other["trial"], other["step"]]
    assert other["step"] == same.all(0).argmin() and other["reference"]["id"] == ours.argmax()
    assert other["reference"]["margin"] == pytest.approx(ours.max() - ours[theirs.argmax()], abs=1e-4)
    assert against({}, *words[:4], "--require", "logits:top1>=0.99", noise=0.03).code == 1


def test_a_requirement_does_not_hide_a_fault_that_only_padding_shows():
    done = against(decoders.IGNORES_PADDING, "--steps", 8, "--require", "logits:top1>=0.95")
    assert done.code == 1 and "a padded batch has a KL" in done.out


def test_text_prompts_use_the_tokenizer_above_the_model_and_each_side_writes_its_own_text():
    tokenizer()
    Path("prompts.txt").write_bytes(b"\xef\xbb\xbfw3 w9 w27\r\n\r\n<b>w5</b> w25\r\n")
    words = ["--test-model", decoder("noisy.onnx", noise=0.1), "--steps", 10, "--prompts", "prompts.txt"]
    done = call("-m", decoder("onnx/model.onnx"), *words, "--html", "page")
    first, _ = done.json["generations"]
    for side, model in (("reference", "onnx/model.onnx"), ("test", "noisy.onnx")):
        assert first[side].split() == [f"w{own.argmax()}" for [own] in by_hand([model], PROMPTS[0], 10)]
    assert first["reference"] != first["test"] and first["test"] in done.out
    page = Path("page/index.html").read_text()
    assert "&lt;b&gt;w5" in page and "<b>w5" not in page and "By step" in page


def test_a_tokenizer_without_prompts_brings_some():
    tokenizer()
    assert names(call("-m", decoder(), "--steps", 2))[:4] == [f"prompt-{number}" for number in (1, 2, 3, 4)]


def test_a_library_of_tokenizers_with_another_interface_is_named(monkeypatch):
    monkeypatch.setattr("tokenizers.__version__", "1.0.1")  # a stand-in for that release
    with pytest.raises(UsageError, match="tokenizers before version 1"):
        check(decoder(), steps=2, tokenizer=tokenizer())


def test_given_ids_are_the_prompt_and_their_padding_is_not_judged():
    np.savez("ids.npz", input_ids=[[4, 5, 0, 0], [6, 7, 8, 9]], attention_mask=[[1, 1, 0, 0], [1, 1, 1, 1]])
    words = ["--inputs", "ids.npz", "--steps", 4]
    assert against(decoders.OTHER_AT_PADDING, *words).code == 0
    assert against(decoders.IGNORES_PADDING, *words).code == 1


def test_given_inputs_that_steps_would_not_use_are_refused():
    words, ids = ["-m", decoder(), "--inputs", "ids.npz", "--steps", 2], [[0, 5, 6]]
    np.savez("ids.npz", input_ids=ids, attention_mask=[[0, 1, 1]], position_ids=[[1, 0, 1]])
    assert call(*words).code == 0
    np.savez("ids.npz", input_ids=ids, position_ids=[[40, 41, 42]])
    call(*words).refuses("position_ids")
    np.savez("ids.npz", input_ids=ids, attention_mask=[[1, 1, 1, 1]])
    call(*words).refuses("mask", "input_ids")


def test_a_decoder_may_take_embeddings():
    embedded = {
        "int64[batch, length] input_ids": "float[batch, length, 16] inputs_embeds",
        "Gather(table, input_ids)": "Identity(inputs_embeds)",
        "Shape(input_ids)": "Shape(inputs_embeds)",
    }
    model, faulty = decoder(edits=embedded), decoder("other.onnx", embedded | decoders.FORGETS_AFTER_TEN)
    assert call("-m", model, "--steps", 6).code == 0
    assert call("-m", model, "--test-model", faulty, "--steps", 6).code == 1


@pytest.mark.parametrize(
    ("text", "words", "said"),
    [
        ("", ["--steps", 300], ["300 steps", "256"]),
        ("\n \n", ["--prompts", "prompts.txt"], ["prompts.txt", "no prompt"]),
        ("w1", ["--prompts", "prompts.txt"], ["--tokenizer"]),
        ("w1", ["--prompts", "prompts.txt", "--tokenizer", "large.json"], ["large.json", VOCABULARY]),
        ("", ["--prompts", "prompts.json"], ["prompts.json", 48]),
        ("", ["--state", "nothing.*=past_key_values.*"], ["nothing.*", "past_key_values.*"]),
        ("", ["--state", "logits=input_ids"], ["logits", "input_ids"]),
        ("", ["--state", "present.*=past"], ["one *"]),
        ("", ["--steps", 3, "--trials", 2], ["--steps", "--trials"]),
    ],
)
def test_bad_input_gets_one_line(text, words, said):
    Path("prompts.txt").write_text(text)
    tokenizer("large.json", 500)
    prompts_file([[1, 48]])
    call("-m", decoder(), *words).refuses(*said)


def test_a_streaming_model_is_recognised_and_each_side_keeps_its_own_state():
    done = call("-m", lstm())
    assert done.code == 0 and done.json["state"] == {"hn": "h0", "cn": "c0"} and len(done.json["steps"]) == 8
    words = ["-m", running_sum(), "--test-model", running_sum("down.onnx", decoders.ROUNDS_DOWN), "--atol", 0.01]
    call(*words, "--steps", 64).refuses("no state was recognised", "--state")
    drifting = [*words, "--rtol", 0, "--state", "after=before", "--steps"]
    assert call(*drifting, 8).code == 0
    assert 10 <= call(*drifting, 64).json["first_failing_step"] <= 30  # it loses up to 1/1024 a step


@pytest.mark.parametrize(
    ("data", "fed", "made", "is_state"),
    [
        (("x", "y"), "energy_in", "energy_out", True),
        (("x", "y"), "count", "count_out", True),
        (("x", "y"), "processed_lens", "new_processed_lens", True),
        (("x", "y"), "att_cache", "r_att_cache", True),
        (("x", "y"), "cached_key_0", "new_cached_key_0", True),
        (("x", "y"), "input_lengths", "output_lengths", False),
        (("left_in", "left_out"), "right_in", "right_out", False),
    ],
)
def test_all_of_a_state_is_fed_back_and_no_data(data, fed, made, is_state):
    text = f"""(float[3] {data[0]}, float[3] state, float[3] {fed}) => (float[3] {data[1]}, float[3] next_state,
        float[3] {made}) {{
        next_state = Add(state, {data[0]})
        {made} = Add({fed}, next_state)
        {data[1]} = Neg({made})
    }}"""
    state = call("-m", save(text), "--steps", 2).json["state"]
    assert state == {"next_state": "state"} | ({made: fed} if is_state else {})


def test_a_state_starts_with_the_value_that_is_named_for_it():
    clamped = running_sum("other.onnx", {"sum = Add(before, size)": "low = Relu(before) sum = Add(low, size)"})
    words = ["-m", running_sum(), "--test-model", clamped, "--state", "after=before", "--steps", 2]
    assert (call(*words).code, call(*words, "--input-value", "before:val-5").code) == (0, 1)


def test_steps_that_rounding_alone_sets_apart_are_no_pass():
    text = """(float[8] x, float[8] state) => (float[8] y, float[8] next_state) <float gain = {40}> {
        grown = Mul(state, gain)
        part = Add(grown, x)
        sum = Add(part, bias)
        next_state = Sin(sum)
        y = Neg(next_state)
    }"""
    weights = {"bias": floats(8)}
    reordered = text.replace("Add(grown, x)", "Add(bias, x)").replace("Add(part, bias)", "Add(part, grown)")
    words = ["-m", save(text, weights=weights), "--test-model", save(reordered, "other.onnx", weights=weights)]
    assert call(*words, "--steps", 3).code == 0
    assert (done := call(*words, "--steps", 40)).code == 4 and "of 40 steps" in done.out


def test_given_samples_are_the_frames():
    Path("frames").mkdir()
    for number in range(5):
        np.savez(f"frames/{number}.npz", x=np.float32([1, 2, 3 + number / 3]))
    words = ["--test-model", running_sum("down.onnx", decoders.ROUNDS_DOWN), "--state", "after=before"]
    done = call("-m", running_sum(), *words, "--inputs", "frames")
    assert len(done.json["steps"]) == 5 and done.json["first_failing_step"] == 1


def test_the_measured_tolerance_follows_the_state():
    """The two orders of a sum part by a little at each step, and a state that swells makes much of that."""
    text = """(float[8] x, float[8] state) => (float[8] y, float[8] next_state) <float gain = {1.5}> {
        grown = Mul(state, gain)
        mixed = MatMul(grown, turn)
        part = Add(mixed, x)
        next_state = Add(part, bias)
        y = Sin(next_state)
    }"""
    weights = {"turn": np.linalg.qr(floats(8, 8))[0], "bias": floats(8, seed=1)}
    model = save(text, weights=weights)
    reordered = text.replace("Add(mixed, x)", "Add(bias, x)").replace("Add(part, bias)", "Add(part, mixed)")
    done = call("-m", model, "--test-model", save(reordered, "sound.onnx", weights=weights), "--steps", 16)
    assert done.code == 0 and done.json["steps"][-1]["max_abs"] > 50 * done.json["steps"][1]["max_abs"] > 0
    faulty = save(text.replace("1.5", "1.5001"), "faulty.onnx", weights=weights)
    assert call("-m", model, "--test-model", faulty, "--steps", 16).json["first_failing_step"] == 1


def test_a_state_of_many_outputs_gets_one_warning():
    done = call("-m", decoder(), "--steps", 2, "--atol", 1000)
    logits, state = (own["message"] for own in done.json["warnings"] if own["code"] == "vacuous")
    assert logits.startswith("logits:") and state.endswith("likewise 3 more outputs of the state")


@pytest.mark.parametrize("saving", [[], ["--steps", 12]])
def test_a_saved_reference_has_its_steps_wherever_it_is_used(saving):
    model, faulty = decoder(), decoder("faulty.onnx", decoders.SEES_THE_FUTURE)
    assert call("-m", model, "--save-ref", "ref", *saving).code == 0
    assert call("-m", model, "--save-ref", "ref", "--skip-ref", *saving).json["steps"]
    if saving:
        faulty = decoder("faulty.onnx", decoders.FORGETS_AFTER_TEN)  # whose first step is right
    for words in (["--golden", "ref"], ["--load-ref", "ref"], ["--inputs", "ref", *saving]):
        assert call("-m", model, *words).code == 0
        assert call("-m", model, "--test-model", faulty, *words).code == 1
    call("-m", model, "--golden", "ref", "--steps", 5).refuses("other steps")


def test_compare_goes_through_the_saved_steps():
    for folder, edits in (("a", {}), ("sound", decoders.OTHER_AT_PADDING), ("faulty", decoders.FORGETS_AFTER_TEN)):
        assert call("-m", decoder(edits=edits), "--steps", 12, "--save-ref", f"{folder}/case").code == 0
    assert call("-m", decoder(), "--steps", 6, "--save-ref", "short/case").code == 0
    for inner in ("", "/case"):
        codes = [call("compare", f"a{inner}", other + inner).code for other in ("sound", "faulty", "short")]
        assert codes == [0, 1, 4]


def test_steps_inside_a_data_set_are_not_passed_over():
    for seed in (1, 2):
        assert call("-m", lstm(), "--steps", 4, "--seed", seed, "--save-ref", f"all/{seed}").code == 0
    done = call("-m", "model.onnx", "--inputs", "all")
    assert done.code == 4 and "checkmodel.steps" in done.out


def test_a_suite_takes_the_options_beside_its_own_file():
    decoder("suite/model.onnx")
    decoder("suite/faulty.onnx", decoders.FORGETS_AFTER_TEN)
    running_sum("suite/sum.onnx")
    tokenizer("suite/words.json")
    Path("suite/prompts.txt").write_text("w1 w2\n")
    text = """
    defaults: {model: model.onnx, steps: 12}
    cases:
      - {name: sound, prompts: prompts.txt, tokenizer: words.json}
      - {name: faulty, test-model: faulty.onnx, prompts: prompts.txt, tokenizer: words.json}
      - {name: short, test-model: faulty.onnx, steps: 1, prompts: prompts.txt, tokenizer: words.json}
      - {name: sum, model: sum.onnx, state: after=before}
    """
    assert suite(text, path="suite/suite.yaml").code == 1
    assert outcomes() == {"sound": "passed", "faulty": "failed", "short": "passed", "sum": "passed"}


def test_a_known_failure_is_red_when_it_starts_at_an_earlier_step():
    def with_window(size, *words):
        decoder("faulty.onnx", decoders.FORGETS_AFTER_TEN | {"ten = {10}": f"ten = {{{size}}}"})
        prompts = prompts_file(PROMPTS[:1])
        text = f"cases: [{{model: model.onnx, test-model: faulty.onnx, steps: 5, prompts: {prompts}}}]"
        return suite(text, "--known", "k.json", *words)

    decoder()
    assert with_window(6, "--update-known").code == 0 and with_window(6).code == 0
    assert (worse := with_window(5)).code == 1 and "now from step" in worse.out


def test_a_session_starts_each_check_on_an_empty_past():
    model, faulty = decoder(), decoder("faulty.onnx", decoders.FORGETS_AFTER_TEN)
    ways = [{"steps": 6, "prompts": PROMPTS}, {"steps": 2, "prompts": PROMPTS[:1]}, {"steps": 2}]
    alone = [check(model, test_model=faulty, **way).steps for way in ways]
    with Session(model, test_model=faulty) as session:
        assert [session.check(**way).steps for way in ways * 2] == alone * 2
    assert [all(step.passed for step in own) for own in alone] == [False, True, False]


def test_the_simulated_nnpa_runs_steps():
    done = call("-m", decoder(), "-a", "--maccel=NNPA", "--steps", 6)
    assert done.code == 0 and min(step["max_abs"] for step in done.json["steps"]) > 1e-4


@pytest.mark.full
def test_a_backend_with_fixed_shapes_builds_for_each_step_up_to_a_limit():
    model = decoder(edits=decoders.WITHOUT_RANGE)
    faulty = decoder("faulty.onnx", decoders.WITHOUT_RANGE | decoders.SPOILS_A_CACHE)
    words = ["-m", model, "--test-backend", "c", "-t", "", "--prompts", prompts_file(PROMPTS[:1])]
    assert call(*words, "--steps", 2, "--check-memory").code == 0
    assert call(*words, "--steps", 2, "--test-model", faulty).code == 1
    call(*words, "--steps", 100).refuses("CHECKMODEL_MAX_STEP_BUILDS")


@pytest.mark.parametrize("flags", ["-O3", "-O3 --maccel=NNPA --march=z16"])
def test_a_decoder_on_the_real_compiler(real_onnx_mlir, cross_tools, flags):
    done = call("-m", decoder(), "-t", flags, "--steps", 6)
    assert done.code == 0 and len(done.json["steps"]) == 6 and done.json["test"]["backend"] == "onnx-mlir"
    assert against(decoders.IGNORES_PADDING, "-t", flags, "--steps", 3).code == 1
