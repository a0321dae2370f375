"""Reading model files, as users have them."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ADD, EXAMPLE, call, floats, parse, save, suite

from checkmodel import UsageError, check
from checkmodel.graph import model as model_file


@pytest.mark.parametrize(
    ("contents", "named"),
    [
        (None, "does not exist"),
        (b"", "is empty"),
        (EXAMPLE.read_bytes()[:9000], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS"),
        (b"<html>Not found</html>", "not an ONNX model"),
        (parse(ADD, opset=99).SerializeToString(), "too new an opset"),
    ],
    ids=["missing", "empty", "truncated", "lfs", "html", "opset"],
)
@pytest.mark.full
def test_bad_models_get_one_line(contents, named):
    if contents is not None:
        Path("bad.onnx").write_bytes(contents)
    call("-m", "bad.onnx").refuses("bad.onnx", named)


def external_model(location):
    model = parse("(float[2,600] x) => (float[2,600] y) { y = Add(x, w) }", weights={"w": floats(600)})
    weight = model.graph.initializer[0]
    Path("models").mkdir(exist_ok=True)
    Path("models/w.bin").write_bytes(weight.raw_data)
    weight.ClearField("raw_data")
    weight.data_location = weight.EXTERNAL
    weight.external_data.add(key="location", value=location)
    return save(model, "models/model.onnx")


def test_external_data_is_read_and_is_part_of_the_cache_key():
    model = external_model("w.bin")
    assert [call("-m", model).json["reference"]["cached"] for _ in range(2)] == [False, True]
    Path("models/w.bin").write_bytes(floats(600, seed=1).tobytes())
    again = call("-m", model, "-a", "--maccel=NNPA")
    assert (again.code, again.json["reference"]["cached"]) == (0, False)
    Path("models/w.bin").write_bytes(b"short")
    call("-m", model).refuses("w.bin", "truncated")


@pytest.mark.parametrize(
    ("location", "named"),
    [("gone.bin", "does not exist"), ("../secret.bin", "outside"), ("/etc/passwd", "outside"), ("link.bin", "outside")],
)
def test_external_data_must_be_beside_the_model(location, named):
    model = external_model(location)
    Path("secret.bin").write_bytes(bytes(2400))
    Path("models/link.bin").symlink_to("../secret.bin")
    call("-m", model).refuses(location, named)


@pytest.mark.full
def test_text_models():
    Path("good.onnxtext").write_text(f'<ir_version: 8, opset_import: ["" : 17]>\nmain {ADD}')
    assert call("-m", "good.onnxtext").code == 0
    Path("bad.onnxtext").write_text("main (float[2 x) =>")
    call("-m", "bad.onnxtext").refuses("bad.onnxtext", "not valid ONNX text")


def test_an_outline_leaves_large_weights_on_disk_and_loses_nothing():
    weights = {"big": floats(100_000), "small": floats(3), "more": floats(50_000, seed=1)}
    model = model_file.load(save(ADD, weights=weights), Path())
    assert model.proto.ByteSize() < 1000 and model.proto.graph.node == parse(ADD).graph.node
    assert all(
        np.array_equal(model.read(tensor).numpy(), weights[tensor.name]) for tensor in model.proto.graph.initializer[1:]
    )


@pytest.mark.parametrize("blobs", [("repo/blobs",) * 2, ("blobs/aa", "blobs/bb"), ("repo/blobs", "blobs/bb")])
@pytest.mark.full
def test_hugging_faces_cache(blobs):
    external_model("w.bin")
    (snapshot := Path("hub/repo/snapshots/0123/onnx")).mkdir(parents=True)
    for number, name in enumerate(("model.onnx", "w.bin")):
        Path("hub", blobs[number]).mkdir(parents=True, exist_ok=True)
        (snapshot / name).symlink_to(Path("models", name).rename(f"hub/{blobs[number]}/{number}").absolute())
    assert check(snapshot / "model.onnx", ref_backend="reference").passed


@pytest.mark.parametrize("name", [b"caf\xe9/model.onnx", b"models/caf\xe9.onnx", b"models/MODEL.ONNX"])
@pytest.mark.full
def test_names_from_other_systems(name):
    model = external_model("w.bin")
    proto = model_file.load(model, Path()).proto
    proto.graph.initializer.add(name="unused", data_type=1, dims=[100_000], raw_data=bytes(400_000))
    path = save(proto, os.fsdecode(name))
    model.unlink()
    shutil.move("models/w.bin", path.parent / "w.bin")
    assert check(path, ref_backend="reference", junit="r.xml", html="html").passed
    assert suite("cases: [.]").code == 0


def test_a_text_model_in_capitals_and_a_folder_with_one_model():
    Path("zoo").mkdir()
    Path("zoo/NET.ONNXTEXT").write_text(f'<ir_version: 8, opset_import: ["" : 17]>\nmain {ADD}')
    assert check("zoo").passed
    save(ADD, "zoo/other.onnx")
    with pytest.raises(UsageError, match=r"several: NET\.ONNXTEXT, other\.onnx"):
        check("zoo")


def test_onnx_runtimes_own_format_is_named():
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.optimized_model_filepath = "model.ort"
    onnxruntime.InferenceSession(save(ADD), settings)
    call("-m", "model.ort").refuses("model.ort", ".ort format", ".onnx file")
