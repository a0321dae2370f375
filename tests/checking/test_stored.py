"""Saved references and goldens."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import ADD, FAR, call, codes, floats, parse, save, save_data

from checkmodel import UsageError, check
from checkmodel.suite.cluster.packing import pack
from checkmodel.values.case import Case


def test_saved_references_are_plain_tensor_protos_and_spare_other_files():
    save_data("check-ref", [floats(1)] * 3, [floats(1)] * 3)
    Path("check-ref/notes.txt").write_text("mine")
    assert call("-m", save(ADD), "--trials", "1").code == 0
    assert sorted(path.name for path in Path("check-ref").iterdir()) == [
        "checkmodel.json",
        "input_0.pb",
        "notes.txt",
        "output_0.pb",
    ]
    x, y = (onnx.numpy_helper.to_array(onnx.load_tensor(f"check-ref/{name}_0.pb")) for name in ("input", "output"))
    assert np.array_equal(y, x + 1)


@pytest.mark.full
def test_skip_ref_reads_folders_of_checkonnxmodel_and_notices_the_wrong_ones():
    model, x = save(ADD), floats(2, 3)
    assert call("-m", model, "--skip-ref", "-s", save_data("theirs", [x], [x + 1])).code == 0
    assert call("-m", model, "--skip-ref", "-s", save_data("theirs", [x], [x + 2])).code == 1
    call("-m", model)
    assert "reference-differs" in call("-m", model, "--skip-ref", "-r", "-O1").warnings
    other = save(ADD.replace("{1}", "{1.001}"), "other.onnx")
    call("-m", other, "--skip-ref").refuses("another model", "model.onnx")
    assert "reference-differs" in call("-m", other, "--golden", "check-ref").warnings
    save_data("check-ref", [x], [])
    call("-m", model, "--skip-ref").refuses("input_0.pb", "changed")


def test_input_and_golden_folders_are_never_written_to():
    x = floats(2, 3)
    folder = save_data("check-ref", [x], [x * 9])
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert "not-saved" in call("-m", save(ADD), "--load-ref", folder).warnings
    assert call("-m", "model.onnx", "--golden", folder).code == 1
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_golden_must_hold_outputs():
    Path("empty").mkdir()
    call("-m", save(ADD), "--golden", "empty").refuses("empty", "no .pb")
    call("-m", "model.onnx", "--golden", save_data("half", [floats(2, 3)], [])).refuses("half", "no outputs")
    np.savez("dump.npz", x=floats(2, 3), y=floats(2, 3) + 1, z=floats(1))
    assert [output["reason"] for output in call("-m", "model.onnx", "--golden", "dump.npz").json["outputs"]] == [
        None,
        "missing",
    ]


X = floats(2, 3)
TWO = "(float[2,3] a, float[2,3] b) => (float[2,3] s, float[2,3] d) { s = Add(a, b) d = Sub(a, b) }"


@pytest.mark.parametrize("golden", ["case", "case/test_data_set_0", "link"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("data.json", '{"rtol": 1e-3, "atol": 1e-7, "model_name": "m"}'),
        ("config.txt", "per_sample_tolerance:1e-7\nrelative_per_sample_tolerance:0.001"),
        ("config.txt", "\ufeff# tight\r\nper_sample_tolerance : 1e-7\r\n\r\nrelative_per_sample_tolerance: 1E-3 \r\n"),
    ],
)
@pytest.mark.full
def test_a_goldens_own_tolerances_hold_unless_the_user_gives_one(golden, name, text):
    save_data("case/test_data_set_0", [X], [(X + 1) * np.float32(1.04)])
    Path("case", name).write_text(text)
    Path("link").symlink_to("case/test_data_set_0")
    result = check(parse(ADD), golden=golden, backend="ort")
    assert (result.status, result.outputs[0].rtol, result.outputs[0].atol, codes(result)) == (
        "mismatch",
        1e-3,
        1e-7,
        set(),
    )
    assert check(parse(ADD), golden=golden, rtol=0.05).passed


def test_tolerances_that_cannot_be_read_are_named():
    save_data("case/test_data_set_0", [X], [X + 1])
    Path("case/config.txt").write_text("per_sample_tolerance=1e-7")
    assert "config.txt:1 is not read" in str(check(parse(ADD), golden="case"))
    Path("case/config.txt").write_text("per_sample_tolerance:0,001")
    with pytest.raises(UsageError, match=r"config\.txt: '0,001' is not a number"):
        check(parse(ADD), golden="case")


@pytest.mark.parametrize("names", [("p", "q", "r", "t"), ("a", "q", "", "d")])
def test_numbered_files_with_other_names_pair_by_position(names):
    save_data("data", [X, 2 * X], [3 * X, -X], names)
    assert check(parse(TWO), golden="data").passed


def test_names_that_the_model_has_still_beat_the_numbers():
    assert check(parse(TWO), golden=save_data("data", [2 * X, X], [-X, 3 * X], "bads")).passed
    with pytest.raises(UsageError, match="'q'"):
        check(parse(TWO), golden=save_data("data", [2 * X, X], [3 * X, -X], "bqsd"))


def test_the_zoos_older_archives_are_trials():
    Path("zoo").mkdir()
    np.savez("zoo/test_data_0.npz", inputs=[X, 2 * X], outputs=[3 * X, -X])
    np.savez("zoo/test_data_1.npz", inputs=[X, X], outputs=[2 * X, X])
    assert [output.passed for output in check(parse(TWO), golden="zoo").outputs] == [True, True, True, False]


def test_data_that_is_not_read_is_named():
    save_data("case/test_data_set_0", [X], [X + 1])
    assert "unread-files" in codes(check(save(ADD, "case/net.onnx"), trials=1))
    assert "unread-files" not in codes(check("case", golden="case"))
    assert "unread-files" in codes(check(save(ADD, save_data("loose", [X], [X]) / "model.onnx")))
    Path("case/test_data_set_0/output_1.bin").touch()
    result = check("case", golden="case")
    assert result.status == "inconclusive" and "case/test_data_set_0/output_1.bin" in result.message
    assert check("case", golden="case", allow="unread-files").passed


def test_a_data_set_that_is_a_dead_link_is_an_error():
    save_data("case/test_data_set_0", [X], [X + 1]).with_name("test_data_set_1").symlink_to("gone")
    with pytest.raises(UsageError, match="test_data_set_1"):
        check(parse(ADD), golden="case")


def test_a_verdict_survives_a_reference_that_cannot_be_saved():
    Path("check-ref").write_text("mine")
    done = call("-m", save(ADD), "--test-model", save(FAR, "far.onnx"))
    assert (done.code, done.json["saved_reference"]) == (1, None) and "not-saved" in done.warnings
    assert Path("check-ref").read_text() == "mine"


OPEN = "(float[N,3] x) => (float[N,3] y) <float one = {1}> { y = Add(x, one) }"
ASKED = [
    {"seed": 7},
    {"shape_info": "N:5"},
    {"shape_info": "N:2..9"},
    {"input_value": "x:min2max3"},
    {"lower_bound": "float32:-5", "upper_bound": "float32:5"},
    {"trials": 15},
    {"thorough": True},
    {"special_values": True},
    {"inputs": {"x": X}},
]


@pytest.mark.parametrize("asked", ASKED, ids=str)
def test_skip_ref_takes_the_command_that_saved_and_refuses_inputs_that_it_lacks(asked):
    settings = {"model": save(OPEN), "backend": "ort", "save_ref": "saved"}
    check(**settings)
    with pytest.raises(UsageError, match=r"--skip-ref: saved .*; run once without"):
        check(**settings, **asked, skip_ref=True)
    first = check(**settings, **asked)
    for again in (check(**settings, **asked, skip_ref=True), check(**settings, skip_ref=True)):
        assert again.passed and len(again.outputs) == len(first.outputs) and "option-unused" not in codes(again)


@pytest.mark.parametrize(
    ("text", "asked"),
    [
        (ADD, {"input_value": "x:val2", "trials": 5, "allow": "vacuous"}),  # which leaves nothing to vary
        (OPEN, {"special_values": True, "trials": 1}),
        (OPEN, {"shape_info": "N:2..9", "trials": 1}),
        (OPEN, {"inputs": {"x": X}, "trials": 3, "seed": 3}),
        ("(float[N] x) => (float[4,8] y) <int64[2] s = {4, 8}> { y = Reshape(x, s) }", {"seed": 3, "trials": 4}),
    ],
)
def test_skip_ref_takes_the_command_that_saved_even_where_that_got_other_sets_than_it_asked_for(text, asked):
    settings = {"model": save(text), "backend": "ort", "save_ref": "saved", **asked}
    assert check(**settings).passed and check(**settings, skip_ref=True).passed


def test_skip_ref_holds_the_inputs_of_a_folder_without_a_manifest_against_the_command():
    settings = {"model": save(OPEN), "skip_ref": True, "save_ref": save_data("theirs", [X], [X + 1])}
    assert check(**settings, shape_info="0:2x3").passed and check(**settings, load_ref="theirs").passed
    assert check(**settings, shape_info="0:4x3").status == "inconclusive"
    with pytest.raises(UsageError, match="other inputs"):
        check(**settings, inputs={"x": -X})


@pytest.mark.parametrize("trials", [None, 1])
def test_skip_ref_judges_as_the_check_that_saved(trials):
    settings = {"model": save(OPEN), "backend": "ort", "save_ref": "saved", "rtol": 1e-3, "atol": 1e-3}
    rules = [output.rule for output in check(**settings, trials=trials).outputs]
    assert [output.rule for output in check(**settings, skip_ref=True).outputs] == rules
    settings["model"] = save("(float[2,3] x) => (float[2,3] y) { zero = Sub(x, x)  y = Div(x, zero) }")
    del settings["rtol"], settings["atol"]
    assert check(**settings, trials=trials).status == check(**settings, skip_ref=True).status == "inconclusive"


def folder_with(*sets, text=OPEN):
    for at, (x, y) in enumerate(sets):
        save_data(f"case/test_data_set_{at}", [x], [] if y is None else [y])
    return save(text, "case/model.onnx")


def names(result):
    return [own.name for own in result.input_sets if own.name.startswith("test_data")]


@pytest.mark.parametrize("model", ["case", "case/model.onnx"])
def test_a_folders_test_data_runs_after_the_drawn_sets_and_is_saved_with_them(model):
    folder_with((X, X + 1), (X + 7777, None))
    result = check(model, backend="ort", save_ref="saved")
    assert result.passed and not codes(result) and result.input_sets[0].name == "first"
    assert [own.name for own in result.input_sets[-2:]] == ["test_data_set_0", "test_data_set_1"]
    clipped = save(OPEN.replace("> { y = Add(x,", ", float top = {5000}> { low = Min(x, top) y = Add(low,"), "c.onnx")
    for settings in ({}, {"skip_ref": True, "save_ref": "saved"}):
        result = check(model, backend="ort", test_model=clipped, rtol=1e-3, atol=1e-3, **settings)
        assert [(own.trial, own.rule) for own in result.outputs if not own.passed] == [
            (len(result.outputs) - 1, "given")
        ]


def test_a_reference_that_contradicts_the_test_data_has_failed_whatever_the_test_side_is_allowed():
    model = folder_with((X, X + 1), (X, (X + 1) * np.float32(1.01)))
    result = check(model, extra="--maccel=NNPA", rtol=0.05, atol=0.01, diagnose=True, save_ref="saved")
    assert result.status == "reference-failed" and not result.diagnosis.culprits and not Path("saved").exists()
    assert "output y contradicts the test data in case/test_data_set_1: 6 of 6 elements differ, by up to" in str(result)
    Path("case/data.json").write_text('{"rtol": 0.02, "atol": 0}')
    assert check(model, backend="ort").passed
    folder_with((X, (X + 1) * np.float32(1.0001)), (X, X + 1))
    Path("case/data.json").write_text('{"rtol": 1e-6, "atol": 0}')
    assert check(model, backend="ort").status == "reference-failed"
    Path("case/data.json").unlink()
    assert check(model, backend="ort").passed


def test_test_data_that_differs_by_rounding_alone_agrees():
    x = floats(4, 4096, scale=100)
    x[:, -1] -= x.sum(axis=1)
    text = "(float[4,4096] x) => (float[4] y) <int64[1] last = {1}> { y = ReduceSum <keepdims = 0> (x, last) }"
    assert check(folder_with((x, x.sum(axis=1, dtype=np.float64).astype("f")), text=text), backend="ort").passed


def test_test_data_is_only_for_its_own_model_and_for_the_shapes_that_are_asked_for():
    model = folder_with((X, X + 50))
    for result in (
        check(save(OPEN, "case/other.onnx"), backend="ort"),
        check(model, backend="ort", shape_info="N:5"),
        check(model, backend="ort", trials=1),
    ):
        assert result.passed and not names(result) and codes(result) == {"unread-files"}
    assert check(model, backend="ort", inputs={"x": X}).passed
    assert check(model, backend="ort", shape_info="N:1..4").status == "reference-failed"


def test_damaged_test_data_is_no_pass_and_keeps_no_other_set_from_running():
    model = folder_with((X, X + 1), (X, X + 1))
    Path("case/test_data_set_0/input_0.pb").write_bytes(b"\x08")
    result = check(model, backend="ort")
    assert (result.status, names(result)) == ("inconclusive", ["test_data_set_1"]) and "input_0.pb" in result.message


def test_a_model_without_inputs_is_held_against_its_test_data():
    save("() => (float[2] y) <float[2] c = {1, 2}> { y = Neg(c) }", "case/model.onnx")
    for y, status in (([-1, -2], "pass"), ([1, 2], "reference-failed")):
        save_data("case/test_data_set_0", [], [np.float32(y)])
        assert check("case", backend="ort").status == status


def test_a_folders_test_data_stays_private_and_travels_to_a_cluster():
    model = folder_with((X, X + 1))
    Path("case/test_data_set_0/input_0.pb").chmod(0o600)
    assert check(model, backend="ort", save_ref="saved", json="r.json").passed
    assert not any(path.stat().st_mode & 0o077 for path in [Path("r.json"), *Path("saved").glob("*.pb")])
    assert str(Path("case/test_data_set_0/output_0.pb").absolute()) in pack(Case(model=model)).files
