"""Saved references and goldens."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import ADD, FAR, call, codes, floats, parse, save, save_data

from checkmodel import UsageError, check


def test_saved_references_are_plain_tensor_protos_and_spare_other_files():
    save_data("check-ref", [floats(1)] * 3, [floats(1)] * 3)
    Path("check-ref/notes.txt").write_text("mine")
    assert call("-m", save(ADD)).code == 0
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
    assert "unread-files" in codes(check(save(ADD, "case/net.onnx")))
    assert "unread-files" not in codes(check("case", golden="case"))
    assert "unread-files" in codes(check(save(ADD, save_data("loose", [X], [X]) / "model.onnx")))
    save_data("case/more", [X], [X])
    Path("case/test_data_set_0/output_1.bin").touch()
    (notice,) = (notice for notice in check("case", golden="case").warnings if notice.code == "unread-files")
    assert notice.message.endswith("case/more, case/test_data_set_0/output_1.bin")


def test_a_data_set_that_is_a_dead_link_is_an_error():
    save_data("case/test_data_set_0", [X], [X + 1]).with_name("test_data_set_1").symlink_to("gone")
    with pytest.raises(UsageError, match="test_data_set_1"):
        check(parse(ADD), golden="case")


def test_a_verdict_survives_a_reference_that_cannot_be_saved():
    Path("check-ref").write_text("mine")
    done = call("-m", save(ADD), "--test-model", save(FAR, "far.onnx"))
    assert (done.code, done.json["saved_reference"]) == (1, None) and "not-saved" in done.warnings
    assert Path("check-ref").read_text() == "mine"
