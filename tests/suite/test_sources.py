"""Where a suite's models come from."""

from pathlib import Path

import numpy as np
import pytest
from helpers import ADD, ROOT, call, cases, floats, outcomes, save, save_data, suite


def test_folders_in_onnxs_layout_check_every_data_set():
    x = floats(2, 3)
    for name, second in (("good", x + 1), ("bad", x)):
        save(ADD, f"zoo/{name}/model.onnx")
        save_data(f"zoo/{name}/test_data_set_0", [x], [x + 1])
        save_data(f"zoo/{name}/test_data_set_1", [x], [second])
    assert suite("defaults: {ref: -O0}\ncases: [zoo/*]\n").code == 1
    assert outcomes() == {"zoo/bad": "failed", "zoo/good": "passed"}
    assert [output["passed"] for output in cases()["zoo/bad"]["outputs"]] == [True, False]


@pytest.mark.full
def test_all_of_onnxs_operator_cases_run_and_are_counted_apart():
    assert call("suite", ROOT / "configs/operators.yaml", "-l", "error").code == 1
    found = outcomes()
    assert len(found) > 2000 and list(found.values()).count("passed") > 1700
    assert {found[name] for name in ("test_add", "test_identity_sequence", "test_cast_FLOAT_to_BFLOAT16")} <= {
        "passed",
        "allowed-unsupported",
    }
    assert found["test_training_dropout"] == "failed" and "allowed-unsupported" in found.values()
    assert not [name for name, case in cases().items() if case["status"] == "error"]
    listed = suite("cases:\n  - {model: 'onnx://top_k*', exclude: '*same*'}\n", "--list").out.split()
    assert "test_top_k" in listed and all(name.startswith("test_top_k") and "same" not in name for name in listed)


@pytest.mark.parametrize("model", ["zoo", "zoo/*"])
def test_every_model_of_a_zoo_is_checked_or_named(model):
    x = floats(2, 3)
    for path in ("plain/model.onnx", "named/net-12.onnx", "vision/deep/vgg/VGG.ONNX", "two/a.onnx", "two/b.onnx"):
        save_data(save(ADD, f"zoo/{path}").parent / "test_data_set_0", [x], [x + (1 if "plain" in path else 9)])
    np.savez(save(ADD, "zoo/old/model.onnx").with_name("test_data_0.npz"), inputs=[x], outputs=[x])
    save_data("zoo/lost/test_data_set_0", [x], [x])
    save(ADD, "zoo/vision/loose.onnx")
    save(ADD, "zoo/plain/model-int8.onnx")
    save(ADD, "zoo/vision/unwanted/deep/model.onnx")
    Path("zoo/vision/packed.tar.gz").touch()
    Path("zoo/vision/loop").symlink_to(".")
    done = suite(f"cases: [{{model: {model}, exclude: unwanted}}]")
    red = ["lost", "named", "old", "two/a.onnx", "two/b.onnx", "vision/deep/vgg"]
    assert outcomes() == {"zoo/plain": "passed", "zoo/vision/loose.onnx": "passed"} | {
        f"zoo/{n}": "failed" for n in red
    }
    page = Path("check-results/index.html").read_text()
    assert all(name in done.out and name in page for name in ("zoo/plain/model-int8.onnx", "zoo/vision/packed.tar.gz"))


def test_data_beside_a_model_that_is_named_as_a_file_is_used_or_mentioned():
    save_data(save(ADD, "zoo/net.onnx").parent / "test_data_set_0", [floats(2, 3)], [floats(2, 3)])
    assert "reference-failed zoo/net.onnx" in suite("cases: [zoo/*.onnx]").out
    save(ADD, "zoo/other.onnx")
    assert "left out: the test data beside zoo/net.onnx" in suite("cases: [zoo/*.onnx]").out


def test_a_case_may_allow_a_doubt():
    same = f"model: {save(ADD)}, backend: ort, ref: -O0, test: -O0"
    suite(f"cases: [{{name: a, {same}}}, {{name: b, {same}, allow: [same-build, vacuous]}}]")
    assert outcomes() == {"a": "failed", "b": "passed"}
