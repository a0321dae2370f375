"""A folder of samples as the inputs."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers import call, cases, codes, floats, parse, save, save_data, suite

from checkmodel import UsageError, check
from checkmodel.checking.sources import samples as sample_source

SCORES = "(float[rows,6] x) => (float[rows,6] logits) { logits = Identity(x) }"
# It is wrong for any row whose first score is above 50.
FLIPS = """(float[rows,6] x) => (float[rows,6] logits) <float top = {50}, int64 zero = {0}, int64[1] one = {1}> {
    column = Gather <axis = 1> (x, zero)  first = Unsqueeze(column, one)  large = Greater(first, top)
    negated = Neg(x)  logits = Where(large, negated, x) }"""
WORDS = ("-m", "model.onnx", "--test-model", "flips.onnx", "--backend", "ort", "--inputs", "data")


def samples(number, wrong=()):
    made = [floats(1 + at % 3, 6, seed=at) for at in range(number)]
    for at in wrong:
        made[at][0, 0] = 100 + at
    return made


@pytest.fixture
def data():
    save(SCORES)
    save(FLIPS, "flips.onnx")
    Path("data").mkdir()
    for at, sample in enumerate(samples(12, wrong=(4, 10))):
        np.savez(f"data/s{at}.npz", x=sample)


def test_the_report_counts_the_failures_names_the_worst_and_draws_the_spread(data):
    done = call(*WORDS, "--html", "page")
    assert done.code == 1 and "2 of 12 samples fail, the worst being s10.npz" in done.out
    assert "logits, s10.npz: 6 of 12" in done.out and "top-1 agrees in 91.67% of rows over all 12" in done.out
    assert re.search(r"Samples by max abs of logits\n +0 +to +22 +10 +#{40}\n", done.out)
    assert [output["sample"] for output in done.json["outputs"] if not output["passed"]] == ["s4.npz", "s10.npz"]
    page = Path("page/index.html").read_text()
    assert "flips.onnx" in page and "logits, s10.npz" in page and page.count("<img") == 3
    assert not Path("check-ref").exists()


@pytest.mark.parametrize(("bound", "code"), [(0.9, 0), (0.95, 1)])
def test_a_requirement_is_over_all_samples_together(data, bound, code):
    done = call(*WORDS, "--require", f"top1>={bound}")
    (measure,) = done.json["measures"]
    assert done.code == code and all(output["passed"] for output in done.json["outputs"]) == (code == 0)
    assert [measure[key] for key in ("output", "name", "value", "required", "passed")] == [
        *("logits", "top1", 22 / 24, bound, code == 0)
    ]


def test_batches_change_nothing_and_only_the_worst_samples_are_kept(monkeypatch):
    inputs = [{"x": sample} for sample in samples(450, wrong=(449, 222, 0))]
    settings = {"test_model": parse(FLIPS), "backend": "ort", "inputs": inputs, "require": "snr>=10"}
    whole = check(parse(SCORES), **settings)
    monkeypatch.setattr(sample_source, "_BATCH_SAMPLES", 37)
    batched = check(parse(SCORES), **settings)
    assert (batched.measures, batched.samples, batched.outputs) == (whole.measures, whole.samples, whole.outputs)
    assert (whole.samples.count, whole.samples.failed) == (450, 3) and len(whole.outputs) <= 102
    assert {output.sample for output in whole.outputs if not output.passed} == {f"inputs[{at}]" for at in (0, 222, 449)}


def test_a_sample_that_a_side_cannot_run_is_named(monkeypatch):
    monkeypatch.setattr(sample_source, "_BATCH_SAMPLES", 2)
    model = parse("(int64[n] i) => (float[n] y) <float[3] table = {1, 2, 3}> { y = Gather(table, i) }")
    result = check(model, backend="ort", inputs=[{"i": np.array([index])} for index in (0, 1, 2, 7, 0)])
    assert (result.status, result.failure.trial, result.failure.sample) == ("reference-failed", 3, "inputs[3]")
    assert "on the sample inputs[3]" in str(result)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:100]), "truncated"),
        (lambda path: path.write_bytes(b""), "s7.npz"),
        (lambda path: np.savez(path, x=floats(2, 5)), "shape 2x5"),
        (lambda path: np.savez(path, x=np.ones((2, 6))), "float64"),
        (lambda path: np.savez(path, image=floats(2, 6)), "'image'"),
        (lambda path: np.savez(path), "no value for the input"),
    ],
)
def test_a_bad_sample_is_named(data, spoil, words):
    spoil(Path("data/s7.npz"))
    with pytest.raises(UsageError, match=words) as caught:
        check("model.onnx", backend="ort", inputs="data")
    assert "s7.npz" in str(caught.value)


def test_the_other_forms_of_a_data_set_and_of_one_sample():
    model = parse(SCORES)
    Path("arrays").mkdir()
    for at, sample in enumerate(samples(3)):
        save_data(f"zoo/test_data_set_{at}", [sample], [sample + 1])
        np.save(f"arrays/image{at}.npy", sample)
    save_data("zoo/more", [floats(1, 6)], [])
    results = [check(model, backend="ort", inputs=folder) for folder in ("zoo", "arrays")]
    assert [(result.passed, result.samples.count) for result in results] == [(True, 4), (True, 3)]
    Path("parts").mkdir()
    np.savez("parts/inputs.npz", x=floats(1, 6))
    np.savez("parts/outputs.npz", logits=floats(1, 6))
    assert check(model, backend="ort", inputs="parts").samples is None


def test_a_suite_takes_a_data_set_and_requirements(data):
    text = """defaults: {backend: ort, model: model.onnx, test-model: flips.onnx, inputs: data}
cases:
  - {name: loose, require: top1>=0.9}
  - name: strict
    require:
      - logits:top1>=0.9
      - cosine >= 0.99
"""
    assert suite(text).code == 1
    assert {name: [own["passed"] for own in case["measures"]] for name, case in cases().items()} == {
        "loose": [True],
        "strict": [True, False],
    }
    assert call("report", "check-results", "--out", "again").code == 1
    assert "s10.npz" in Path("again/index.html").read_text()
    suite(text.replace("cosine", "cosin")).refuses("suite.yaml:5", "cosine")


def test_a_diagnosis_takes_the_worst_sample(data):
    diagnosis = check("model.onnx", test_model="flips.onnx", backend="ort", inputs="data", diagnose=True).diagnosis
    assert diagnosis.culprits[0].kind == "wrong-code" and "s10.npz" in diagnosis.notes[0]


def test_top1_is_not_shown_for_a_hidden_state():
    text = "(float[1,4,8] x) => (float[1,4,8] hidden, float[1,4,8] logits) { hidden = Relu(x) logits = Relu(x) }"
    result = check(parse(text), test_model=parse(text.replace("Relu", "Abs")), backend="ort", trials=1)
    assert [output.top1_agreement is None for output in result.outputs] == [True, False]


def test_a_known_miss_is_red_again_when_the_measure_falls_further(data):
    text = "cases: [{model: model.onnx, test-model: flips.onnx, backend: ort, inputs: data, require: top1>=0.99}]"
    assert suite(text, "--known", "known.json", "--update-known").code == 0
    for at, sample in enumerate(samples(12, wrong=(0, 1, 2, 4, 6, 10))):
        np.savez(f"data/s{at}.npz", x=sample)
    done = suite(text, "--known", "known.json")
    assert done.code == 1 and "the loss of top1" in done.out


def put(name, x, **more):
    """One sample, in the form that its name says."""
    path = Path("tree", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npz":
        np.savez(path, x=x, **more)
    elif path.suffix == ".npy":
        np.save(path, x)
    elif path.suffix == ".pb":
        (save_data("scratch", [x], []) / "input_0.pb").rename(path)
    else:
        save_data(path, [x], list(more.values()))


TREES = [
    ["cat/a.npz", "cat/b.npz", "dog/a.npz"],
    ["cat/a.npy", "cat/b.npy", "dog/a.npy"],
    ["cat/a.pb", "cat/b.pb", "dog/a.pb"],
    ["a.npz", "more/night/b.npz"],
    ["a.npy", "b.npy", "x/c.npz", "x/y/z/d.npy"],
    ["cat/0", "cat/1", "dog/old/0"],
    ["a/test_data_set_0", "a/test_data_set_1", "b/test_data_set_0"],
]


@pytest.mark.parametrize("names", TREES, ids=str)
def test_samples_lie_at_any_depth_among_other_files_and_loops_of_links(names):
    for name, sample in zip(names, samples(len(names), wrong=[len(names) - 1]), strict=True):
        put(name, sample)
    for path in ("README.md", "labels.txt", ".DS_Store", "._a.npz"):
        Path("tree", path).write_text("other")
    Path("tree/loop").symlink_to(".")
    Path("tree", names[-1]).with_name("up").symlink_to(Path.cwd())
    result = check(parse(SCORES), test_model=parse(FLIPS), backend="ort", inputs="tree")
    assert (result.samples.count, result.samples.failed, codes(result)) == (len(names), 1, set())
    assert [output.sample for output in result.outputs if not output.passed] == [names[-1]]


@pytest.mark.parametrize("names", [TREES[0], TREES[3], TREES[5], TREES[6]], ids=str)
def test_goldens_lie_at_any_depth(names):
    for name, x in zip(names, samples(len(names)), strict=True):
        put(name, x, logits=x + (name == names[-1]))
    result = check(parse(SCORES), backend="ort", golden="tree")
    assert [output.sample for output in result.outputs if not output.passed] == [names[-1]]
    assert result.samples.count == len(names)


def test_a_sample_that_is_left_out_is_no_pass_and_other_data_is_only_named():
    def outcome():
        result = check(parse(SCORES), backend="ort", inputs="tree")
        return result.status, result.samples.count, " ".join(notice.message for notice in result.warnings)

    for name in ("cat/a.npz", "cat/b.npz", "cat/.c.npz", "../elsewhere/a.npz"):
        put(name, floats(1, 6))
    Path("tree/dog").symlink_to("../elsewhere")
    np.save("tree/labels.npy", np.arange(3))
    status, number, said = outcome()
    assert (status, number) == ("pass", 3) and "tree/labels.npy" in said and "tree/cat/.c.npz" in said
    put("cat/d.npy", floats(1, 6))
    assert outcome()[0] == "inconclusive"
    Path("tree/cat/d.npy").unlink()
    Path("tree/bird").symlink_to("unmounted")
    assert outcome()[0] == "inconclusive"


def test_one_sample_stays_one_beside_what_checkmodel_wrote_there():
    put("x.npy", floats(1, 6))
    save(SCORES, save_data("tree/check-repro/1/test_data_set_0", [floats(1, 6)], []).with_name("model.onnx"))
    for _ in range(2):
        result = check(parse(SCORES), backend="ort", inputs="tree", save_ref="tree/saved")
        assert result.passed and result.samples is None and not codes(result)
