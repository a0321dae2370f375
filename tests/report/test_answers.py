"""The verdict and the diagnosis come first, and the guilty nodes are drawn among their neighbours."""

import json
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from bugs import model_with
from helpers import ADD, ROOT, call, parse, save, suite

from checkmodel import check
from checkmodel.graph.read.neighbourhoods import Surroundings
from checkmodel.report import hunts, json_file, terminal
from checkmodel.values.records import Summary

ANSWER = ("wrong-code", "q1 (QuantizeLinear)", "DoubleQDQPairsRemover", "add --disable=DoubleQDQPairsRemover", "run.sh")
HOSTILE = '</text></svg><script>"\x1b[2J\n' + "long/" * 2000 + "end"


def tail(text, lines=10):
    return "\n".join(text.splitlines()[-lines:])


def drawings(folder):
    """The role, operator and name in each box."""
    found = re.findall(r'<figure class="nodes">\s*(<svg.*?</svg>)', Path(folder, "index.html").read_text(), re.DOTALL)
    boxes = (ElementTree.fromstring(svg).findall("g") for svg in found)
    return [[(box.get("class"), *(text.text for text in box.findall("text")[:2])) for box in own] for own in boxes]


def roles(neighbourhood):
    return [(node.role, node.name) for node in neighbourhood.nodes]


def test_a_check_ends_with_its_answer_and_its_page_begins_with_it():
    done = call("-m", save(model_with("double-qdq")), "--backend", "ort", "--diagnose", "--html", "page")
    assert all(word in tail(done.out) for word in ("MISMATCH", *ANSWER))
    top = Path("page/index.html").read_text().partition("<table")[0]
    assert all(word in top for word in ("mismatch", *ANSWER, 'class="nodes"'))
    (boxes,) = drawings("page")
    assert [name for role, _, name in boxes if role == "guilty"] == ["q1", "d1", "q2", "b"]
    assert boxes[0] == ("node", "Tanh", "a") and boxes[-1][0] == "node"


def test_a_suite_and_its_merge_end_with_the_answer_whatever_else_fails():
    save(model_with("double-qdq"))
    cases = [{"name": f"lost {number}", "model": "model.onnx", "test-model": "gone.onnx"} for number in range(12)]
    done = suite(json.dumps({"cases": [*cases, "model.onnx", *cases[:1]]}), "--backend", "ort", "--diagnose", "-j", 1)
    for text in (done.out, call("report", "check-results", "--out", "merged").out):
        assert all(word in tail(text) for word in ("FAILED: 14 failed", "(5 of 14)", *ANSWER))
    top = Path("merged/index.html").read_text().partition("<table")[0]
    assert all(word in top for word in ANSWER) and len(drawings("merged")) == 1


@pytest.mark.parametrize("findings", [1, 4])
def test_a_hunt_ends_with_its_worst_news(findings):
    records, runs = json_file.read_summary(ROOT / "tests/released/715b9b2/hunt-results.json")
    records = [replace(own, label=replace(own.label, known=None)) for own in records[:findings]]
    end = tail("\n".join(text for _, text in hunts.closing(Summary(records, runs), Path("out"))), 14)
    worst = hunts.culprit_of(records[0])
    assert all(word in end for word in ("FOUND", worst.kind, worst.nodes[0], *worst.flags, *worst.passes, "run.sh"))


def test_many_culprits_still_fit_in_the_last_lines():
    result = json_file.read_summary(ROOT / "tests/released/715b9b2/diagnosed.json")[0][0].result
    many = replace(result, diagnosis=replace(result.diagnosis, culprits=result.diagnosis.culprits[:1] * 30))
    assert "MISMATCH" in tail(terminal.render(many)) and "25 more culprits" in tail(terminal.render(many))


def chain(*operators):
    lines = [f"v{at + 1} = {operator}(v{at})" for at, operator in enumerate(operators)]
    model = parse(f"(float[2,8] v0) => (float[2,8] v{len(lines)}) {{ {' '.join(lines)} }}")
    for node in model.graph.node:
        node.name = ""
    return model


def test_each_site_is_drawn_in_the_test_model_with_unnamed_and_hostile_names():
    wrong = chain("Cos", "Tanh", "Neg", "Cos", "Tanh")
    wrong.graph.node[1].name = HOSTILE
    sound = chain("Sin", "Tanh", "Neg", "Sin", "Tanh")
    result = check(sound, test_model=wrong, backend="ort", diagnose=True, html="page", json="r.json")
    assert sorted(map(len, drawings("page"))) == [3, 3] and "<script" not in Path("page/index.html").read_text()
    first, second = sorted(drawings("page"))
    assert first[:2] == [("input", "input", "v0"), ("guilty", "Cos", "Cos_0")]
    assert first[2][2].endswith("/end") and len(first[2][2]) < 40
    assert second == [("node", "Neg", "Neg_2"), ("guilty", "Cos", "Cos_3"), ("node", "Tanh", "Tanh_4")]
    assert {own.model for own in result.diagnosis.culprits[0].neighbourhoods} == {"test"}
    assert call("report", "r.json", "--out", "again").code == 1 and drawings("again") == drawings("page")


def test_a_node_that_the_test_model_lacks_is_drawn_in_the_references():
    text = "(float[2,8] x) => (float[2,8] y) { a = Sin(x)  b = Relu(a)  y = Tanh(b) }"
    lacking = parse(text.replace("b = Relu(a)  y = Tanh(b)", "y = Tanh(a)"))
    (drawn,) = check(parse(text), test_model=lacking, backend="ort", diagnose=True).diagnosis.culprits[0].neighbourhoods
    assert drawn.model == "reference" and roles(drawn) == [("node", "a"), ("guilty", "b"), ("node", "y")]


def test_a_neighbourhood_is_bounded_and_says_what_it_leaves_out():
    names = [f"Sin_{at}" for at in range(1, 500)]
    many = Surroundings(chain(*["Sin"] * 500), None).of(names, names)
    assert len(many.nodes) == 14 and sum(node.role == "guilty" for node in many.nodes) + many.more_guilty == 499
    readers = " ".join(f"r{at} = Sin(hub)" for at in range(50))
    hub = Surroundings(parse(f"(float[2] x) => (float[2] r0) {{ hub = Cos(x) {readers} }}"), None).of(["hub"], ["hub"])
    assert [node.reads for node in hub.nodes] == [[], [0], [1], [1], [1]] and hub.more_neighbours == 47


def test_a_node_in_a_body_or_a_function_has_its_neighbours_there():
    text = """(float[2] x, bool c) => (float[2] y) <float w = {2}> { f = local.twice(x)
        y = If(c) <then_branch = t () => (float[2] b) { k = Neg(w)  a = Mul(f, k)  b = Cos(a) },
                   else_branch = e () => (float[2] d) { d = Neg(f) }> }"""
    function = '<domain: "local", opset_import: ["" : 17]> twice (p) => (r) { q = Add(p, p)  r = Abs(q) }'
    graph = Surroundings(parse(text, functions=function), None)
    assert roles(graph.of(["a"], ["a"])) == [("input", "f"), ("guilty", "a"), ("node", "b")]
    assert roles(graph.of(["r#2"], ["r#2"])) == [("node", "q"), ("guilty", "r"), ("output", "r")]


@pytest.mark.parametrize("status", ["pass", "mismatch"])
def test_every_format_names_a_sides_host_and_device(status):
    stored = check(save(ADD), backend="ort", trials=1).to_json() | {"status": status}
    stored["test"] |= {"host": "z16.lab", "arch": "s390x", "device": "llvmpipe", "emulated": True}
    Path("one.json").write_text(json.dumps(stored))
    Path("two.json").write_text(json.dumps(stored | {"model": "other.onnx"}))
    texts = [terminal.render(json_file.read_summary(Path("one.json"))[0][0].result).splitlines()[2]]
    for names in (["one.json"], ["one.json", "two.json"]):
        call("report", *names, "--out", "out", "--markdown", "out/r.md")
        texts += [Path("out", name).read_text() for name in ("index.html", "junit.xml", "r.md")]
    for text in texts:
        assert (
            "host z16.lab" in text.replace("`", "")
            and "llvmpipe, a software renderer" in text
            and "emulated" not in text
        )
