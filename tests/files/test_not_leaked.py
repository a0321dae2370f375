"""A copy is no more readable than its source, and a rewritten file keeps its mode."""

import os
import stat
from pathlib import Path

import numpy as np
import onnx
import pytest
from bugs import model_with
from helpers import ADD, FAR, floats, parse, run, save, save_data, suite

from checkmodel import Session, check

X = floats(2, 3)
OUTPUTS = {
    "json": "out/r.json",
    "junit": "out/r.xml",
    "html": "out/page",
    "markdown": "out/r.md",
    "save_ref": "out/ref",
}


@pytest.fixture(autouse=True)
def usual_umask(isolated):
    before = os.umask(0o022)
    save(ADD)
    save(FAR, "far.onnx")
    np.save("x.npy", X)
    yield
    os.umask(before)


def modes(folder="out"):
    """Of its files, but for the stylesheet, which is the same everywhere."""
    files = [path for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".css"]
    return {stat.S_IMODE(path.stat().st_mode) & 0o666 for path in files}


@pytest.mark.parametrize(
    ("private", "mode", "expected"),
    [
        ("far.onnx", 0o600, 0o600),
        ("m/weights", 0o600, 0o600),
        ("data/test_data_set_0/input_0.pb", 0o640, 0o640),
        ("data/test_data_set_0/input_0.pb", 0o604, 0o600),
        ("data", 0o700, 0o600),
        ("m", 0o750, 0o640),
        ("m", 0o711, 0o644),
        (".", 0o700, 0o644),  # which guards the copies too
    ],
)
def test_every_copy_is_as_private_as_the_most_private_source(private, mode, expected):
    proto = onnx.load_from_string(parse(ADD.replace("<float one = {1}>", ""), weights={"one": X}).SerializeToString())
    Path("m").mkdir()
    onnx.save(proto, "m/model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    Path("m/weights").chmod(0o644)
    Path("link").symlink_to(save_data("data/test_data_set_0", [X], []))
    Path(private).chmod(mode)
    assert check("m", test_model="far.onnx", inputs="link", **OUTPUTS).status == "mismatch"
    assert modes() == {expected} and list(Path("out/page").rglob("*.svg"))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to any group")
def test_groups_and_owners():
    os.chown("x.npy", -1, 4321)
    Path("x.npy").chmod(0o640)
    check("model.onnx", inputs="x.npy", json="out/r.json")
    assert modes() == {0o600}
    os.chown("out/r.json", 1234, 4321)
    Path("out/r.json").chmod(0o640)
    check("model.onnx", inputs="x.npy", json="out/r.json")
    status = Path("out/r.json").stat()
    assert (status.st_uid, status.st_gid, modes()) == (1234, 4321, {0o640})


def test_the_umask_then_the_owner_then_a_private_source_decide():
    with Session("model.onnx", inputs="x.npy", **OUTPUTS) as session:
        os.umask(0o027)
        session.check()
        assert modes() == {0o640}
        for path in filter(Path.is_file, Path("out").rglob("*")):
            path.chmod(0o664)
        with pytest.raises(ValueError, match="rtol"):
            session.check(rtol=-1)
        session.check()
        assert modes() == {0o664}
        Path("x.npy").chmod(0o600)
        session.check()
        assert modes() == {0o600}


def test_the_cache_is_its_owners_alone(standin):
    assert check("model.onnx", ref_backend="ort", inputs="x.npy").passed
    entries = list(Path("cache").glob("*/entries/*"))
    assert {stat.S_IMODE(entry.stat().st_mode) for entry in entries} == {0o600, 0o700}


def test_compare_and_a_saved_reference_pass_it_on():
    Path("x.npy").chmod(0o600)
    assert run("compare", "x.npy", "x.npy", "--allow", "same-build", "--json", "out/compared.json").code == 0
    assert run("-m", "model.onnx", "--inputs", "x.npy").code == 0
    assert check("model.onnx", skip_ref=True, json="out/r.json").passed
    assert modes() == modes("check-ref") == {0o600}


def test_a_suite_its_reproducers_and_its_merge():
    save(model_with("relu-clip"), "bad.onnx").chmod(0o600)
    assert suite("cases: [{model: model.onnx, json: open/r.json}, bad.onnx]", "--diagnose", "--out", "out").code == 1
    assert run("report", "out", "--out", "merged").code == 1
    (script,) = Path("out/reproducers").rglob("run.sh")
    assert modes() == modes("merged") == {0o600} and modes("open") == {0o644}
    assert stat.S_IMODE(script.stat().st_mode) == stat.S_IMODE(script.parent.stat().st_mode) == 0o700


@pytest.mark.full
def test_a_hunt_near_a_private_model(planted):
    save("(float[4,4] x) => (float[4,4] y) { a = Abs(x) y = Sub(a, c) }", weights={"c": floats(4)}).chmod(0o600)
    sides = ["--backend", "standin-planted", "-t", "-O1 --plant=commute"]
    assert run("hunt", *sides, "--near", "model.onnx", "--models", 200, "-j", 1, "--out", "out").code == 1
    assert modes() == {0o600} and os.access(next(Path("out").rglob("run.sh")), os.X_OK)
