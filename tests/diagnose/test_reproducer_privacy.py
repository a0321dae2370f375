"""What a reproducer holds of the user's weights, samples and annotations."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from bugs import BUGS, model_with
from helpers import call, floats, parse, save
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from checkmodel import check
from checkmodel.diagnose.reproducer.lookalikes import SPREADS, Lookalikes
from checkmodel.graph import walk
from checkmodel.tensors.tensor import Tensor

SECRET = "/secret/project"
GEMM = "(float[2,16] x) => (float[2,16] y) { a = MatMul(x, v) t = Gemm(a, w) y = Tanh(t) }"
TURNED = GEMM.replace("Gemm", "Gemm <transB = 1>")
W, V, X = floats(16, 16, seed=1), floats(16, 16, seed=2), floats(2, 16, seed=3)


def holders(secret):
    """The reproducer's files that hold an array's first elements, as bytes or as text."""
    forms = [secret.encode()] if isinstance(secret, str) else [secret.tobytes()[:8]]
    if not isinstance(secret, str) and secret.dtype.kind == "f":
        forms.append(f"{secret.flat[0]:.6g}"[:-1].encode())
    files = [path for path in Path("repro").rglob("*") if path.is_file()]
    assert files
    return sorted(path.name for path in files if any(form in path.read_bytes() for form in forms))


def annotated(model):
    model.producer_name = model.doc_string = model.graph.doc_string = model.graph.name = SECRET
    model.metadata_props.add(key="data", value=SECRET)
    for part in (*walk.all_nodes(model), *model.graph.input, *model.graph.output, *model.graph.initializer):
        part.doc_string = SECRET
        part.metadata_props.add(key="stack_trace", value=SECRET)
    return model


def reproduced(model, **options):
    (culprit,) = check(model, reproducer="repro", **options).diagnosis.culprits
    assert subprocess.run(["repro/1/run.sh"], capture_output=True).returncode == 1
    return culprit


def test_a_real_fault_is_shown_on_drawn_values_in_every_file_and_its_cure_still_works():
    sample, weights = floats(8, 8, seed=5), BUGS["layer-norm"].weights
    culprit = reproduced(annotated(model_with("layer-norm")), ref="-O0", test="-O1", inputs={"x": sample})
    assert culprit.private_data == [] and "private" not in Path("repro/1/README.md").read_text()
    for secret in (SECRET, sample, weights["gamma"], weights["beta"]):
        assert holders(secret) == []
    cured = subprocess.run(["repro/1/run.sh", "-t", f"-O1 {culprit.cures[0]}"], capture_output=True, text=True)
    assert cured.returncode == 0, cured.stdout + cured.stderr


def test_two_models_get_the_same_drawn_weights_and_no_value_that_the_real_ones_computed():
    first, second = (annotated(parse(text, weights={"w": W, "v": V})) for text in (GEMM, TURNED))
    assert reproduced(first, test_model=second, inputs={"x": X}).private_data == []
    assert [holders(secret) for secret in (SECRET, W, V, X, X @ V)] == [[]] * 5
    drawn = [onnx.load(f"repro/1/{name}.onnx").graph.initializer[0] for name in ("model", "test-model")]
    assert drawn[0] == drawn[1]


def test_a_wrong_weight_stays_real_and_every_report_says_so_at_the_top():
    changed = W.copy()
    changed[3, 4] += 1
    save(GEMM, "a.onnx", weights={"w": W, "v": V})
    save(GEMM, "b.onnx", weights={"w": changed, "v": V})
    np.save("x.npy", X)
    done = call(
        "-m", "a.onnx", "--test-model", "b.onnx", "--inputs", "x.npy", "--reproducer", "repro", "--html", "pages"
    )
    held = "the model's own weights (w)"
    assert done.json["diagnosis"]["culprits"][0]["private_data"] == [held]
    assert done.json["diagnosis"]["notes"] == [f"repro/1 holds private data: {held}"]
    assert done.out.splitlines()[0] == f"Private data: repro/1 holds {held}"
    assert "<dt>private data</dt>" in Path("pages/index.html").read_text()
    assert held in "".join(Path("repro/1/README.md").read_text().splitlines()[:5])
    assert holders(W) and holders(X) == holders(X @ V) == []


def test_a_fault_that_needs_the_sample_keeps_that_alone():
    text = """(float[2,16] x) => (float[2,16] y) <float rare = {0.123456}> {
        hit = Equal(x, rare) y = Where(hit, w, x) }"""
    sample, weight = X.copy(), floats(2, 16, seed=7)
    sample[1, 2] = 0.123456
    first = parse(text, weights={"w": weight})
    second = parse(text.replace("Equal(x, rare) y", "Less(x, x) y").replace("hit", "never"), weights={"w": weight})
    assert reproduced(first, test_model=second, inputs={"x": sample}).private_data == ["your own inputs (x)"]
    assert holders(sample) and holders(weight) == []


def test_generated_inputs_and_single_numbers_are_not_private():
    text = "(float[2,3] x) => (float[2,3] y) <float two = {2}> { y = Mul(x, two) }"
    result = check(parse(text), test_model=parse(text.replace("Mul", "Div")), reproducer="repro", save_ref="saved")
    assert result.diagnosis.culprits[0].private_data == []
    assert Path("repro/1/test_data_set_0/input_0.pb").read_bytes()[-24:] == Path("saved/input_0.pb").read_bytes()[-24:]


LISTED = floats(16, seed=11)
BYTES = np.random.RandomState(1).randint(-100, 100, (16,)).astype(np.int8)
IN_TEXT = ", ".join(map(str, LISTED))
PLACES = {
    "a constant's tensor": (f"c = Constant <value = float[16] {{{IN_TEXT}}}> () y = Add(x, c)", {}, LISTED),
    "a constant's list": (f"c = Constant <value_floats = [{IN_TEXT}]> () y = Add(x, c)", {}, LISTED),
    "quantised": ("c = DequantizeLinear(q, s) y = Add(x, c)", {"q": BYTES, "s": np.float32(0.1)}, BYTES),
    "an attribute": (
        f"c = ai.onnx.ml.Scaler <offset = [{IN_TEXT}], scale = [{IN_TEXT}]> (x) y = Add(x, c)",
        {},
        LISTED,
    ),
    "a body": (
        f"""c = If(yes) <then_branch = one () => (float[16] p) <float[16] k = {{{IN_TEXT}}}> {{ p = Abs(k) }},
            else_branch = other () => (float[16] q) {{ q = Constant <value = float[16] {{{IN_TEXT}}}> () }}>
            y = Add(x, c)""",
        {"yes": np.bool_(True)},
        LISTED,
    ),
}


@pytest.mark.parametrize("place", PLACES)
def test_weights_are_drawn_wherever_a_model_keeps_them(place):
    body, weights, secret = PLACES[place]
    text = f"(float[2,16] x) => (float[2,16] y) {{ {body} }}"
    # Under other names nothing can be cut away, so the reproducer holds the node with the weights.
    wrong = text.replace("Add(x, c)", "Sub(x, d)").replace("c = ", "d = ")
    first, second = (parse(own, weights=weights) for own in (text, wrong))
    assert reproduced(first, test_model=second).private_data == []
    assert holders(secret) == []


def test_words_are_replaced_alike_in_the_model_and_in_the_sample():
    text = """(string[3] x) => (int64[3] y) {
        y = ai.onnx.ml.LabelEncoder <keys_strings = ["diabetes", "asthma"], values_int64s = [1, 2]> (x) }"""
    sample = np.array(["asthma", "gout", "diabetes"], object)
    culprit = reproduced(parse(text), test_model=parse(text.replace("[1, 2]", "[1, 3]")), inputs={"x": sample})
    assert culprit.private_data == [] and [holders(word) for word in sample] == [[]] * 3


def test_large_external_weights_are_drawn_too():
    weight = floats(512, 512, seed=4, scale=0.05)
    for name, text in (("a", GEMM), ("b", TURNED)):
        model = parse(text.replace("16", "512"), weights={"w": weight, "v": weight.T.copy()})
        onnx.save(annotated(model), f"{name}.onnx", save_as_external_data=True, location=f"{name}.data")
    assert reproduced("a.onnx", test_model="b.onnx").private_data == []
    assert holders(weight) == holders(SECRET) == []


def test_stored_outputs_that_nothing_here_reproduces_leave_it_all_real_and_say_so():
    model = annotated(parse(GEMM, weights={"w": W, "v": V}))
    culprit = reproduced(model, inputs={"x": X}, golden={"y": X})
    assert culprit.private_data == ["the model's own weights (w, v)", "your own inputs (x)"]
    assert holders(SECRET) == []


@given(
    arrays.arrays(st.sampled_from(["float16", "float32", "float64", "int8", "uint64", "bool"]), arrays.array_shapes()),
    st.sampled_from(SPREADS),
)
def test_a_lookalike_keeps_the_type_the_signs_and_what_is_not_finite(real, spread):
    drawn = Lookalikes().draw(Tensor.from_numpy(real), spread).numpy()
    assert (drawn.dtype, drawn.shape) == (real.dtype, real.shape)
    finite = np.isfinite(real)
    np.testing.assert_array_equal(drawn[~finite], real[~finite])
    assert np.isfinite(drawn[finite]).all()
    assert (real[finite] < 0).any() or not (drawn[finite] < 0).any()


@pytest.mark.full
def test_the_ir_around_the_pass_is_still_given_beside_drawn_values(standin):
    (standin / "planted").write_text("recompose-onnx wrong")
    model = parse("(float[2,16] x) => (float[2,16] y) { y = Neg(x) }")
    culprit = reproduced(model, ref_backend="ort", test_backend="onnx-mlir", inputs={"x": X})
    assert culprit.private_data == holders(X) == []
    assert ".Neg" in Path("repro/1/before.mlir").read_text() and ".Neg" not in Path("repro/1/after.mlir").read_text()


def test_inputs_that_the_constant_form_builds_in_are_drawn_whatever_their_type():
    text = "(int64[4] ids, float[1] pay) => (float[4] y) { n = Neg(ids) c = Cast <to = 1> (n) y = Add(c, pay) }"
    sample = {"ids": np.array([27069, 9662, 27160, 20487]), "pay": np.float32([12345.5])}
    for sound, wrong in (("Add", "Sub"), ("Neg", "Abs")):
        shutil.rmtree("repro", ignore_errors=True)
        culprit = reproduced(parse(text), test_model=parse(text.replace(sound, wrong)), inputs=sample, form="constant")
        assert culprit.private_data == []
        assert not any(holders(secret) for secret in (*sample.values(), -sample["ids"], "27069", "12345"))


def test_a_message_of_the_runtime_does_not_give_the_users_folder_away(tmp_path):
    text = "(float[4,8] x) => (float[a,b] y) { y = Gemm <transB = 1> (x, x) }"
    check(parse(text), test_model=parse(text.replace("Gemm <transB = 1>", "Conv")), reproducer="repro")
    assert "test-model.onnx failed" in Path("repro/1/README.md").read_text() and holders(str(tmp_path)) == []
