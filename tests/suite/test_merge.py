"""checkmodel report."""

import json
from pathlib import Path

import pytest
from helpers import ADD, call, cases, save


@pytest.mark.full
def test_merging_notices_missing_repeated_and_foreign_shards():
    for number in range(8):
        save(ADD, f"m{number}.onnx")
    Path("suite.yaml").write_text("cases: ['*.onnx']")
    assert [call("suite", "suite.yaml", "--shard", f"{index}/2", "--out", f"s{index}").code for index in (1, 2)] == [
        0,
        0,
    ]
    assert call("report", "s1", "s2/results.json", "--out", "all").code == 0 and len(cases("all")) == 8
    call("suite", "suite.yaml", "--shard", "2/2", "-k", "m1", "--out", "other")
    for words, problem in (
        (["s1"], "2/2 is missing"),
        (["all", "s2"], "2/2 is repeated"),
        (["s1", "other"], "different selections"),
        (["all", "--require-arch", "s390x"], "no result from s390x"),
    ):
        done = call("report", *words, "--out", "merged")
        assert done.code == 1 and problem in done.out and problem in Path("merged/index.html").read_text()
    call("report", "suite.yaml", "--out", "merged").refuses("suite.yaml", "not a result")


@pytest.mark.full
def test_a_baseline_shows_what_changed():
    save(ADD)

    def results(folder, **errors):
        entries = [
            {
                "name": name,
                "model": "model.onnx",
                "test-model": str(save(ADD.replace("{1}", f"{{{1 + error}}}"), f"{name}.onnx")),
            }
            for name, error in errors.items()
        ]
        Path("suite.yaml").write_text(json.dumps({"cases": entries}))
        call("suite", "suite.yaml", "--out", folder)

    results("before", breaks=0, mends=1, grows=1e-4, steady=1e-4, leaves=0)
    results("after", breaks=1, mends=0, grows=1e-2, steady=1e-4)
    assert call("report", "after", "--baseline", "before", "--out", "merged").code == 1
    changes = json.loads(Path("merged/results.json").read_text())["changes"]
    assert {change["name"]: change["kind"] for change in changes} == {
        "breaks": "newly-failing",
        "mends": "mended",
        "grows": "error-grew",
        "leaves": "gone",
    }
