"""--markdown, and GitHub's step summary."""

import html
import json
import re
from pathlib import Path

import numpy as np
import pytest
from bugs import model_with
from helpers import ADD, FAR, call, cases, save, suite
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from checkmodel import UsageError, check
from checkmodel.report import markdown
from checkmodel.values.records import Label, Record, Run, Summary
from checkmodel.values.results import Culprit, Diagnosis, Failure, Notice, OutputResult, Result, SideSummary

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = ["|", "\\", "`", "```", "<b>", "</details>", "<!--", "[a](b)", "![a](b)", "@octocat", "#12", "GH-3", "\n", " "]
PIECES += [
    "http://a.b",
    "www.a.b",
    "a@b.c",
    ":smile:",
    "*a*",
    "_a_",
    "~~a~~",
    "$a$",
    "&amp;",
    "\r",
    "# ",
    "a",
    ",",
    ".",
]
QUICK = {"backend": "ort", "trials": 1}


@pytest.fixture
def step_summary(monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(path := Path("step").absolute()))
    path.write_text("| theirs |\n|---|\n| with no newline |")
    return path


def verdicts(path):
    return re.findall(r"^### \S+ checkmodel.*?: ([A-Z]+)", Path(path).read_text(), re.MULTILINE)


def everywhere(text):
    side = SideSummary(text, text, [text], text, host=text, device=text)
    culprit = Culprit([text], [text], "wrong-code", True, text, text, [text], [text], text, ["p" + text], text, [text])
    result = Result(
        "mismatch",
        *(text, text, text, side, side),
        outputs=[OutputResult(text, passed=False, type=text)],
        failure=Failure("test", "run", "error", text),
        warnings=[Notice(text, text)],
        diagnosis=Diagnosis([culprit], text, [text], notes=[text], keep_in_float=[text]),
        command=text,
    )
    records = [Record(Label(text, "failed", text, text, text, reason=text), result)] * 11
    return result, Summary(records, [Run(text, text, left_out=[text])], [text], notes=[text])


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join).filter(str.strip))
@settings(max_examples=40)
@example("a\\|b")
def test_users_text_stays_text(text):
    for content, plain in zip(everywhere(text), everywhere("plain"), strict=True):
        page, expected = (GITHUB.render(markdown.render(own)) for own in (content, plain))
        prose, plain_prose = (re.sub(r"<code[^>]*>.*?</code>", "", own, flags=re.DOTALL) for own in (page, expected))
        assert re.findall("<[^>]*>", prose) == re.findall("<[^>]*>", plain_prose)
        assert not re.search(r"[@#$|`&]|://|www\.|GH-3|:smile:", html.unescape(prose))


def test_no_cell_is_lost_to_a_pipe():
    page = GITHUB.render(markdown.render(everywhere("a|b")[0]))
    assert "<td><code>a|b</code></td>\n<td><code>a|b</code></td>\n<td>FAIL</td>" in page


def test_it_fits_in_a_comment_and_keeps_its_verdict():
    for content in everywhere("\N{SNOWMAN}" * 5000):
        text = markdown.render(content)
        assert len(text.encode()) <= markdown.MOST_BYTES and text.startswith("### ❌")


def test_a_diagnosis_comes_right_after_the_verdict():
    assert call("-m", save(model_with("double-qdq")), "--backend", "ort", "--diagnose", "--markdown", "r.md").code == 1
    start = "\n".join(Path("r.md").read_text().splitlines()[:14])
    wanted = (
        "MISMATCH",
        "wrong-code",
        "q1 (QuantizeLinear)",
        "--disable=DoubleQDQPairsRemover",
        "check-repro/1/run.sh",
    )
    assert all(word in start for word in wanted)


def test_every_command_adds_one_summary_to_what_the_step_has_written(step_summary):
    theirs, words = step_summary.read_text(), ("--markdown", step_summary)
    np.save("x.npy", np.arange(3.0))
    np.save("y.npy", np.arange(3.0))
    check(save(ADD), markdown="step", **QUICK)
    call("compare", "x.npy", "y.npy", *words)
    suite("cases: [{model: model.onnx, backend: ort, trials: 1}]", *words)
    call("report", "check-results", "--out", "merged", "--require-arch", "s390x", *words)
    call("-m", "gone.onnx", *words)
    call("suite", "gone.yaml", *words)
    call("hunt", "--budget", "never", *words)
    call("report", "check-results", *words)
    assert verdicts(step_summary) == ["PASS", "PASS", "OK", "FAILED", "ERROR", "FAILED", "FAILED", "FAILED"]
    assert step_summary.read_text().startswith(f"{theirs}\n\n###") and not list(Path().glob("step.*"))


def test_a_suites_cases_can_each_have_one(step_summary):
    own = [
        {"name": name, "model": "model.onnx", "markdown": path} for name, path in enumerate(["step", "step", "c.md"])
    ]
    save(ADD)
    assert suite(json.dumps({"defaults": QUICK, "cases": own}), "--markdown", "all.md").code == 0
    assert (verdicts(step_summary), verdicts("c.md"), verdicts("all.md")) == (["PASS"] * 2, ["PASS"], ["OK"])
    call("suite", "suite.yaml", "--markdown", "c.md").refuses("would both write c.md")


@pytest.mark.full
def test_a_hunt_has_one():
    words = ("--backend", "ort", "--ops", "Pad", "--models", 3, "-j", 1, "--markdown", "h.md")
    done = call("hunt", *words)
    assert verdicts("h.md") == ["FOUND" if done.code else "OK"] and " compared in " in Path("h.md").read_text()
    assert all(f"`{name}`" in Path("h.md").read_text() for name in cases())


def test_a_step_summary_that_is_nearly_full_gets_only_the_verdict_and_a_full_one_nothing(step_summary):
    step_summary.write_text(theirs := "x" * (2**20 - 1000))
    assert not check(save(ADD), test_model=save(FAR, "far.onnx"), markdown=step_summary, **QUICK)
    assert verdicts(step_summary) == ["MISMATCH"] and step_summary.stat().st_size <= 2**20
    step_summary.write_text(theirs := theirs + "x" * 990)
    with pytest.raises(UsageError, match="is full"):
        check("model.onnx", markdown=step_summary, **QUICK)
    assert step_summary.read_text() == theirs


def test_its_own_file_is_replaced_until_somebody_adds_to_it():
    check(save(ADD), test_model=save(FAR, "far.onnx"), markdown="r.md", **QUICK)
    check("model.onnx", markdown="r.md", **QUICK)
    assert verdicts("r.md") == ["PASS"]
    for text in (Path("r.md").read_text() + "My own words.", "# Notes"):
        Path("r.md").write_text(text)
        call("-m", "model.onnx", "--markdown", "r.md").refuses("--markdown", "r.md", "did not write")
        suite("cases: [model.onnx]", "--markdown", "r.md").refuses("--markdown", "r.md", "did not write")
        assert Path("r.md").read_text() == text


@pytest.mark.parametrize(
    "words",
    [
        ("suite", "gone.yaml"),
        ("suite", "suite.yaml", "--nonsense"),
        ("suite", "suite.yaml", "-k", "nothing"),
        ("report", "gone", "--out", "merged"),
        ("report", "--nonsense"),
        ("hunt", "--seed", "x"),
        ("compare", "gone", "gone"),
    ],
)
def test_no_green_summary_outlives_an_error(words):
    Path("suite.yaml").write_text(f"cases: [{save(ADD)}]")
    assert check("model.onnx", markdown="r.md", **QUICK)
    assert call(*words, "--markdown", "r.md").code == 2
    assert verdicts("r.md") in (["FAILED"], ["ERROR"])
