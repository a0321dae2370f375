"""A suite's YAML."""

from pathlib import Path

import pytest
from helpers import ADD, damaged, expanded, save, suite
from hypothesis import given, settings

from checkmodel import UsageError
from checkmodel.suite.reading import suite_file
from checkmodel.suite.reading.expansion import expand

CLEAN = "defaults:\n  rtol: 1.0e-5\n  no-cache: true\ncases:\n  - model: modèle 1.onnx\n    test: -O1 --threads=1\n"


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.replace("1.0e-5", "1e-5"),
        CLEAN.replace("1.0e-5", '"0.00001"'),
        CLEAN.replace("true", "on"),
        CLEAN.replace("no-cache", "no_cache").replace("test:", "test-compile-args:"),
        CLEAN.replace("-O1 --threads=1", '"-O1 --threads=1"'),
        CLEAN.replace("-O1 --threads=1", "['-O1  --threads=1']"),
        CLEAN.replace("-O1 --threads=1", ">\n      -O1\n      --threads=1"),
        CLEAN.replace("modèle 1.onnx", "'./mod*.onnx'"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"---\n# comment\n{CLEAN}...\n",
    ],
)
def test_yaml_as_people_type_it(data):
    save(ADD, "modèle 1.onnx")
    (clean,) = expanded(CLEAN)
    assert clean.case.rtol.default == 1e-5 and clean.case.test == ("-O1", "--threads=1")
    assert expanded(data) == [clean]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30))


HUNDRED = f"[{', '.join(f'--threads={n}' for n in range(100))}]"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("cases:\n  - model: model.onnx\n    atoll: 1\n", ["suite.yaml:3", "did you mean atol"]),
        ("case: []\n", ["suite.yaml:1", "did you mean cases"]),
        ("cases:\n  - model: model.onnx\n    rtol: 1\n    rtol: 2\n", ["suite.yaml:4", "'rtol' is repeated"]),
        ("cases:\n  - {model: model.onnx, rtol: -1}\n", ["suite.yaml:2", "rtol"]),
        ("cases:\n  - {model: model.onnx, seed: [1, 2]}\n", ["seed needs one value"]),
        ("cases:\n  - {model: model.onnx, test: }\n", ["test has no value"]),
        ("cases:\n  - {model: model.onnx, test: -O1, extra: -O2}\n", ["suite.yaml:2", "exclude each other"]),
        ("cases:\n  - {model: model.onnx, backend: orth}\n", ["did you mean ort"]),
        ("cases:\n  - {model: model.onnx, xfail: true}\n", ["needs a reason"]),
        ("cases:\n  - {model: model.onnx, arch: {s390: {skip: x}}}\n", ["did you mean s390x"]),
        ("cases:\n  - model: gone/*.onnx\n", ["suite.yaml:2", "matches no model"]),
        ("cases:\n  - model: *.onnx\n", ["suite.yaml:2", "in quotes"]),
        ("cases:\n\t- model.onnx\n", ["suite.yaml:2", "not tabs"]),
        ("cases:\n  - model:\xa0model.onnx\n", ["suite.yaml:2", "no-break space"]),
        ("include: suite.yaml\n", ["include cycle"]),
        ("cases: []\n", ["selection is empty"]),
        ("host: s390x\ncases: [model.onnx]\n", ["for s390x machines"]),
        ("cases: &c [*c]\n", ["contains itself"]),
        (BOMB, ["CHECKMODEL_MAX_YAML_VALUES"]),
        (
            f"cases:\n  - {{model: [{'model.onnx,' * 100}], ref: {HUNDRED}, test: {HUNDRED}}}\n",
            ["CHECKMODEL_MAX_CASES"],
        ),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_bad_config_gets_one_line(text, named):
    save(ADD)
    suite(text).refuses(*named)


def test_a_file_in_another_encoding_is_refused():
    with pytest.raises(UsageError, match=r"suite\.yaml:5: this is not UTF-8"):
        expanded(CLEAN.encode("cp1252"))
    with pytest.raises(UsageError, match=r"suite\.yaml: it holds the control character 0x00; save it as plain UTF-8"):
        expanded(CLEAN.replace("è", "e").encode("utf-16-le"))
    with pytest.raises(UsageError, match=r"suite\.yaml:2: a no-break space"):
        expanded(CLEAN.replace("rtol: ", "rtol:\xa0").encode("utf-16"))


def test_layers_of_settings():
    save(ADD, "sub/m.onnx")
    Path("common.yaml").write_text("defaults: {seed: 7, test: -O2, atol: {y: 0.5}}\n")
    Path("sub/more.yaml").write_text("defaults: {seed: 8}\ncases: [m.onnx]\n")
    text = """
include: [common.yaml, sub/more.yaml]
defaults: {atol: 0.25, arch: {s390x: {rtol: 0.125}}}
cases:
  - {model: sub/m.onnx, name: own, extra: --config-file=nnpa.json}
  - {model: sub/m.onnx, name: cross, backend: c, test: [--target=s390x, -O1]}
"""
    included, own, cross, native = (task.case for task in expanded(text))
    assert (included.model, included.seed, included.test, included.atol.default, included.atol.by_name) == (
        Path("sub/m.onnx"),
        8,
        ("-O2",),
        0.25,
        {"y": 0.5},
    )
    assert (own.seed, own.test, own.extra) == (7, None, ("--config-file=nnpa.json",))
    assert (cross.rtol.default, native.rtol.default, expanded(text, "s390x")[1].case.rtol.default) == (
        0.125,
        None,
        0.125,
    )


SUITE = b"""defaults: &d {backend: ort, rtol: 1e-3, arch: {s390x: {skip: slow}}}
cases:
  - model: [model.onnx]
    test: [-O1, -O3]
    <<: *d
    atol: {y: 1}
    xfail: why
"""


@settings(max_examples=400)
@given(damaged(SUITE))
def test_fuzzed_suites(data):
    save(ADD)
    Path("suite.yaml").write_bytes(data)
    try:
        found = expand(suite_file.load(Path("suite.yaml")), Path(), "amd64", {}, Path).tasks
        assert len({task.label.name for task in found}) == len(found)
    except UsageError as error:
        assert "suite.yaml" in str(error)


def test_the_flags_of_a_targets_block_replace_the_general_ones():
    save(ADD)
    text = """cases:
  - model: model.onnx
    backend: c
    test: [-O2, --target=s390x -O2, --target=s390x -O3]
    arch: {s390x: {ref: -O1, test: --target=s390x -O1}}"""
    found = [(task.label.arch, task.case.ref, task.case.test) for task in expanded(text)]
    assert found == [("amd64", None, ("-O2",)), ("s390x", ("-O1",), ("--target=s390x", "-O1"))]
    with pytest.raises(UsageError, match="must choose it too"):
        expanded(text.replace("test: --target=s390x -O1", "test: -O1"))


def test_a_reference_in_an_arch_block_is_not_dropped_for_a_golden():
    save(ADD, "zoo/model.onnx")
    Path("zoo/test_data_set_0").mkdir()
    (task,) = expanded("cases: [{model: zoo, arch: {amd64: {ref: -O1}}}]")
    assert (task.case.ref, task.case.golden) == (("-O1",), None)
