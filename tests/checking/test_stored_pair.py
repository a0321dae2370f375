"""checkmodel compare."""

from pathlib import Path

import numpy as np
import pytest
from helpers import call, floats, save_data

from checkmodel import assert_close
from checkmodel.tensors.tensor import to_value
from checkmodel.tolerance.comparison import compare_outputs
from checkmodel.tolerance.rules import Rules
from checkmodel.values.case import PerOutput


def compare(reference, test, rtol=0.0, atol=0.0, int_atol=0):
    rules = Rules(PerOutput(rtol), PerOutput(atol), int_atol)
    return compare_outputs({"y": to_value(reference)}, {"y": to_value(test)}, rules, pictures=1)[0]


@pytest.mark.full
def test_compare_pairs_by_name_or_else_by_position():
    a, b = floats(3), floats(4, seed=1)
    np.savez("ab.npz", a=a, b=b)
    np.savez("ba.npz", b=b, a=a)
    np.savez("a.npz", a=a)
    np.save("one.npy", a)
    np.save("other.npy", a + 1)
    assert call("compare", "ab.npz", "ba.npz").code == 0
    assert call("compare", "ab.npz", save_data("numbered", [b], [a, b])).code == 0
    assert call("compare", "ba.npz", "numbered").code == 1
    assert call("compare", "one.npy", "numbered/output_0.pb").code == 0
    assert [output["reason"] for output in call("compare", "ab.npz", "a.npz").json["outputs"]] == [None, "missing"]
    different = call("compare", "one.npy", "other.npy")
    assert different.code == 1 and different.out.splitlines()[-1].strip() == "checkmodel compare one.npy other.npy"
    assert call("compare", "one.npy", "other.npy", "--atol", "1.1").code == 0
    assert call("compare", "one.npy", "one.npy").code == 4
    assert call("compare", "one.npy", "one.npy", "--allow", "same-build").code == 0


def test_compare_never_passes_on_nothing():
    np.savez("nothing.npz")
    np.save("nan.npy", np.float32([np.nan]))
    np.save("inf.npy", np.float32([np.inf]))
    Path("empty").mkdir()
    assert call("compare", "nothing.npz", "nothing.npz").code == 4
    assert call("compare", "inf.npy", "nan.npy").json["outputs"][0]["max_abs"] is None
    call("compare", "empty", "empty").refuses("empty")


def write(path, array):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("wb") as stream:
        np.save(stream, array)


@pytest.mark.parametrize(("path", "name"), [("B.NPY", "B"), ("layer/2/b.npy", "layer/2/b")])
def test_capitals_and_inner_folders_are_compared(path, name):
    for side, shift in (("r", 0), ("t", 50)):
        write(f"{side}/a.npy", floats(4))
        write(f"{side}/{path}", floats(4) + shift)
    done = call("compare", "r", "t")
    assert [output["name"] for output in done.json["outputs"] if not output["passed"]] == [name]


def test_what_cannot_be_compared_is_named():
    for path in ("r/a.npy", "t/a.npy", "r/b.bin", "t/only/c.npy"):
        write(path, floats(4))
    done = call("compare", "r", "t", "--fail-on", "unread-files")
    assert done.code == 4 and "not compared: r/b.bin, t/only" in done.out


def test_numbered_files_with_other_names_pair_by_position():
    x = floats(4)
    assert call("compare", save_data("r", [x], [x, -x], "abc"), save_data("t", [x], [x, -x], "xyz")).code == 0
    assert call("compare", "r", save_data("t", [x], [-x, x], "acb")).code == 0
    assert call("compare", "r", save_data("t", [x], [-x, x], "xyz")).code == 1


@pytest.mark.parametrize("inner", ["", "/deep/down"])
def test_folders_of_inputs_alone_prove_nothing(inner):
    for side in "rt":
        save_data(side + inner, [floats(4)], [])
    done = call("compare", "r", "t")
    assert (done.code, done.warnings) == (4, {"vacuous"}) and call("compare", "r", "t", "--allow", "vacuous").code == 0


@pytest.mark.parametrize(
    "files",
    [
        ["a.npy", "decoder/b.npy"],
        ["a.npy", "x/y/z/b.npy"],
        ["x/a.npy", "x/y/b.npz"],
        ["a.npz", "b.npz"],
        ["a.npz", "b.npz", "more/c.npz"],
        ["cat/a.npz", "cat/c.npz", "dog/a.npz", "cat/b.npz"],
    ],
    ids=str,
)
def test_what_the_reference_has_must_be_there_and_agree(files):
    def put(path, array):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, y=array) if path.endswith("npz") else np.save(path, array)

    for at, name in enumerate(files):
        put(f"r/{name}", floats(4, seed=at))
        if name != files[-1]:
            put(f"t/{name}", floats(4, seed=at))
    for side in "rt":
        Path(side, "README.md").touch()
        Path(side, "loop").symlink_to(".")
    done = call("compare", "r", "t")
    assert done.code == 1 and [own["reason"] for own in done.json["outputs"] if not own["passed"]] == ["missing"]
    for shift, code in ((1, 1), (0, 0)):
        put(f"t/{files[-1]}", floats(4, seed=len(files) - 1) + shift)
        assert call("compare", "r", "t").code == code


def test_an_output_in_a_format_that_cannot_be_read_is_no_pass():
    for side in "rt":
        (save_data(side, [], [floats(4)]) / "output_1.bin").touch()
    assert call("compare", "r", "t").code == 4


@pytest.mark.parametrize("nothing", [[], {}, None, [None], {"y": None}, {"y": []}, {"y": {"z": [None]}}], ids=str)
def test_assert_close_needs_a_value(nothing):
    with pytest.raises(AssertionError, match=r"nothing|empty"):
        assert_close(nothing, nothing)
    assert_close([np.zeros((0, 3)), None], [np.zeros((0, 3)), None])
