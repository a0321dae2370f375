"""The manual against the product. A table must hold exactly what the code has: nothing missing, and nothing stale."""

import dataclasses
import inspect
import json
import re
import shlex
import shutil
import subprocess
import typing
from pathlib import Path

import pytest
from helpers import ADD, EXAMPLE, ROOT, cases, run, save, suite

import checkmodel
from checkmodel.backends import registry
from checkmodel.checking.loop import run_check
from checkmodel.cli import parser
from checkmodel.suite.reading import suite_file
from checkmodel.suite.tasks import Xfail
from checkmodel.system import limits
from checkmodel.tolerance.measures import MEASURES
from checkmodel.values import case, options, records, results, terms
from checkmodel.values.endings import Ending, Extent

PAGES = {
    str(path.relative_to(ROOT)): path.read_text(encoding="utf-8")
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
}
REFERENCE, PLUGINS, ARCHITECTURE = (PAGES[f"docs/{name}.md"] for name in ("reference", "plugins", "architecture"))
FENCE = re.compile(r"^```(\w*)\n(.*?)^```\n", re.MULTILINE | re.DOTALL)
PARSERS = {
    "checkmodel": parser.check_parser(),
    "checkmodel compare": parser.compare_parser(),
    "checkmodel suite": parser.suite_parser(),
    "checkmodel hunt": parser.hunt_parser(),
    "checkmodel report": parser.report_parser(),
    "checkmodel cache": parser.cache_parser(),
}


def blocks(text, language):
    return [code for kind, code in FENCE.findall(text) if kind == language]


def spans(text):
    return re.findall(r"`([^`]+)`", FENCE.sub("", text))


def section(text, heading):
    """Up to the next heading of any level."""
    return re.search(rf"^#+ {re.escape(heading)}\n(.*?)(?=^#|\Z)", FENCE.sub("", text), re.MULTILINE | re.DOTALL)[1]


def rows(text, header):
    """The cells of the one table whose first column has this header."""
    (table,) = re.findall(rf"^\| {re.escape(header)} \|.*\n\|[-|]+\n((?:\|.*\n)+)", text, re.MULTILINE)
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in table.splitlines()]


def names(text, *headers):
    """What those tables' first columns name. It is a list, so that a name which stands twice shows."""
    cells = [row[0] for header in headers for row in rows(text, header)]
    return sorted(span.partition("(")[0] for cell in cells for span in spans(cell))


def fields(*kinds):
    return [field.name for kind in kinds for field in dataclasses.fields(kind)]


def types_in(hint):
    yield hint
    for inner in typing.get_args(hint):
        yield from types_in(inner)


def members(kind):
    return {name for name in (*vars(kind), *vars(kind).get("__annotations__", ())) if not name.startswith("_")}


@pytest.mark.parametrize("command", PARSERS)
def test_the_options_of_each_command(command):
    known = PARSERS[command]._option_string_actions.keys() - {"-h", "--help"}
    assert names(section(REFERENCE, command), "Option") == sorted(known)


def test_the_defaults_of_a_check():
    stated = {spans(row[0])[-1]: row[1].strip("`") for row in rows(section(REFERENCE, "checkmodel"), "Option")}
    numbers = {f"--{name}": getattr(case.Case, name) for name in ("timeout", "seed", "budget")}
    words = {"--save-ref": case.DEFAULT_REFERENCE_FOLDER, "--reproducer": case.DEFAULT_REPRODUCER_FOLDER}
    words |= {"--form": case.Case.form, "--log-level": case.Case.log_level}
    assert {option: float(stated[option]) for option in numbers} == numbers
    assert {option: stated[option] for option in words} == {option: str(word) for option, word in words.items()}


def test_the_exit_codes():
    stated = [(int(code), status.strip("`")) for code, status, _ in rows(section(REFERENCE, "Exit codes"), "Code")]
    assert stated == [*((code, status) for status, code in terms.EXIT_CODES.items()), (terms.INTERNAL_ERROR, "error")]


@pytest.mark.parametrize(
    ("page", "heading", "header", "known"),
    [
        ("reference", "Warnings", "Code", terms.WARNING_CODES),
        ("reference", "Suite files", "Key at the top", suite_file._TOP_KEYS),
        ("reference", "Suite files", "Key of a case", suite_file._CASE_KEYS),
        ("reference", "Suite files", "Key of `xfail`", Xfail._fields),
        ("reference", "Suite files", "Not a key", [options.OPTIONS[own].long[2:] for own in suite_file._COMMAND_ONLY]),
        ("reference", "The file of known failures", "Key of a known case", fields(Ending)),
        ("reference", "The file of known failures", "Key of a known output", fields(Extent)),
        ("diagnosis", "Kinds", "Kind", typing.get_args(terms.Kind)),
        ("data", "Measures", "Measure", MEASURES),
        ("ci", "Forms", "Form", terms.FORMS),
        ("ci", "Known failures", "Change", typing.get_args(terms.ChangeKind)),
        ("ci", "The shipped configs", "File in `configs/`", [p.name for p in ROOT.glob("configs/*") if p.is_file()]),
        ("python", "Python", "Public name", checkmodel.__all__),
        ("python", "Session", "Of a session", members(checkmodel.Session)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_table_of_names(page, heading, header, known):
    assert names(section(PAGES[f"docs/{page}.md"], heading), header) == sorted(known)


def test_each_backend_has_a_section():
    headings = re.findall(r"^## ([a-z-]+)$", PAGES["docs/backends.md"], re.MULTILINE)
    assert sorted(headings) == sorted(registry.BUILT_IN)


def test_the_environment_and_the_limits(monkeypatch):
    source = "\n".join(path.read_text(encoding="utf-8") for path in ROOT.glob("checkmodel/**/*.py"))
    read = {*re.findall(r'"(CHECKMODEL_\w+)"', source), *re.findall(r'os\.environ\.get\("(\w+)"', source)}
    stated = [name for heading in ("Environment", "Limits") for name in names(section(REFERENCE, heading), "Variable")]
    assert sorted(stated) == sorted(read)
    for variable, default, _ in rows(section(REFERENCE, "Limits"), "Variable"):
        monkeypatch.setenv(variable.strip("`"), default)
    every = [limit for limit in vars(limits).values() if isinstance(limit, limits.Limit)]
    assert [limit.value for limit in every] == [limit.default for limit in every]


JSON_TABLES = {
    results.Result: "a check",
    results.Choice: "a choice",
    results.SideSummary: "a side",
    results.OutputResult: "an output",
    results.MeasureResult: "a measure",
    results.Samples: "the samples",
    results.Failure: "a failure",
    results.MemoryFault: "a memory fault",
    results.Diagnosis: "a diagnosis",
    results.Culprit: "a culprit",
    records.Label: "a result",
    records.Run: "a run",
    records.Sighting: "a finding",
    records.HuntTotals: "a hunt",
}


@pytest.mark.parametrize("kind", JSON_TABLES, ids=JSON_TABLES.get)
def test_the_keys_of_json(kind):
    """A small record has no table, so its keys stand in the row that holds it. So do the words that a key can have."""
    header = f"Key of {JSON_TABLES[kind]}"
    keys = {results.Result: results.Result("pass").to_json(), records.Label: [*fields(records.Label), "expected"]}
    assert names(REFERENCE, header) == sorted(keys.get(kind, fields(kind)))
    contents = {key: sorted(spans(cell)) for first, cell in rows(REFERENCE, header) for key in spans(first)}
    for key, hint in typing.get_type_hints(kind).items():
        for inner in types_in(hint):
            if dataclasses.is_dataclass(inner) and inner not in JSON_TABLES:
                assert contents[key] == sorted(fields(inner)), key
            elif typing.get_origin(inner) is typing.Literal and inner not in (terms.Status, terms.Kind):
                assert contents[key] == sorted(typing.get_args(inner)), key


def test_the_keys_of_a_suites_results():
    save(ADD)
    assert suite("cases: [{model: model.onnx, backend: ort}]", "--known", "known.json", "--update-known").code == 0
    words = ("--out", "merged", "--baseline", "check-results", "--known", "known.json")
    assert run("report", "check-results", *words).code == 0
    merged = json.loads(Path("merged/results.json").read_text())
    assert names(REFERENCE, "Key of the results") == sorted([*merged, "hunt"])
    assert names(REFERENCE, "Key of a result", "Key of a check") == sorted(merged["cases"][0])
    (changes,) = (cell for first, cell in rows(REFERENCE, "Key of the results") if "`changes`" in first)
    assert sorted(spans(changes)) == sorted(fields(records.Change))


def test_the_names_and_sizes_of_the_input_sets():
    model = save("(float[batch,seq] x) => (float[batch,seq] y) { y = Relu(x) }")
    drawn = checkmodel.check(model, backend="ort", thorough=True).input_sets
    stated = rows(PAGES["docs/checks.md"], "Name")
    for_traits = ("past-", "aligned", "empty")
    assert all(f"`{name}" in PAGES["docs/traits.md"] for name in for_traits)
    assert [(own.name, own.inputs[0].type) for own in drawn if not own.name.startswith(for_traits)] == [
        (name.strip("`"), f"float32[{batch}x{length}]") for name, _, batch, length in stated
    ]


def test_the_warnings_that_can_be_inconclusive():
    source = "\n".join(path.read_text(encoding="utf-8") for path in ROOT.glob("checkmodel/**/*.py"))
    source = source.replace("(NOT_QUANTISED,", f'("{terms.NOT_QUANTISED}",')
    doubts = re.findall(r'\b(?:Doubt|kind)\(\s*"([a-z-]+)"', source)
    doubts = sorted({*doubts, *re.findall(r'\bRemark\("([a-z-]+)".*is_doubt=True', source)})
    starred = [spans(code)[0] for code, _ in rows(section(REFERENCE, "Warnings"), "Code") if code.endswith("*")]
    assert starred == doubts
    assert names(PAGES["docs/checks.md"], "Code") == doubts


def test_the_members_of_a_backend():
    class Least(checkmodel.Backend):
        configure = compile = lambda *_: None

    known = members(checkmodel.Backend) | vars(Least((), None, None)).keys()
    headers = ("Class attribute", "Method of `Backend`", "Method for IR", "Attribute that `configure` may set")
    assert names(PLUGINS, *headers) == sorted(known)


@pytest.mark.parametrize("name", ["Job", "Program", "Dialect", "Flag", "ParsedFlags", "Device", "NumberFormat"])
def test_the_members_of_the_other_types_of_the_seam(name):
    kind = getattr(checkmodel, name)
    header = re.search(rf"^\| (\w+ of `{name}`) \|", PLUGINS, re.MULTILINE)[1]
    assert names(PLUGINS, header) == sorted(members(kind) | ({"name"} if kind is checkmodel.Device else set()))


def test_the_signatures_that_plug_ins_are_shown():
    kinds = {name: getattr(checkmodel, name) for name in checkmodel.__all__ if name[0].isupper()}
    methods = {name: getattr(kind, name, None) for kind in kinds.values() for name in members(kind)}
    callables = {name: own for name, own in (methods | kinds).items() if callable(own)}
    calls = [span for span in spans(PLUGINS) if "(" in span and span != "describe(options)"]  # that is a loader's
    shown = {call.partition("(")[0]: re.findall(r"[(,] ?(\w+)", call) for call in calls}
    assert {"Loaded", "Reading", "Trace", "Snapshot", "Notice", "Accelerator", "StageFailure"} <= shown.keys()
    for name in shown.keys() & callables.keys():
        taken = inspect.signature(callables[name]).parameters.values()
        assert shown[name] == [own.name for own in taken if own.name != "self" and own.kind != own.KEYWORD_ONLY], name


def anchors(text):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCE.sub("", PAGES[page])):
        yield ((ROOT / page).parent / target).resolve() if target else ROOT / page, anchor


def test_links_lead_to_files_and_headings():
    broken = [
        (page, path.name, anchor)
        for page in PAGES
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path.read_text(encoding="utf-8")))
    ]
    assert broken == []
    assert {path for path, _ in links("README.md")} >= {ROOT / page for page in PAGES if page != "README.md"}


def test_the_paths_that_are_named_exist():
    pattern = r"(?<![\w./-])(?:checkmodel|configs|docs|examples|scripts|tests)/[\w./-]*[\w/]"
    named = {(page, path) for page, text in PAGES.items() for path in re.findall(pattern, text)}
    sources = [*ROOT.glob("checkmodel/**/*.py"), *ROOT.glob("configs/*"), *ROOT.glob("scripts/*")]
    for source in filter(Path.is_file, sources):
        named |= {(source.name, path) for path in re.findall(r"docs/[\w-]+\.md", source.read_text(encoding="utf-8"))}
    assert sorted((where, path) for where, path in named if not (ROOT / path).exists()) == []


def test_the_commands_that_are_shown_parse():
    scripts = [script for text in PAGES.values() for script in blocks(text, "sh")]
    commands = re.findall(r"^(checkmodel(?: [a-z]+)?) (.*)", "\n".join(scripts), re.MULTILINE)
    assert len(commands) > 20
    for command, line in commands:
        if command != "checkmodel backends":
            namespace = PARSERS[command].read(shlex.split(line.replace("$BUILD_NUMBER", "1"), comments=True))
            values = parser.option_values(namespace)
            if command == "checkmodel":
                options.make_case(values)


def test_the_suite_and_the_known_failures_that_are_shown_are_read():
    for folder in ("models", "bugs"):
        Path(folder).mkdir()
        shutil.copy(EXAMPLE, f"{folder}/layernorm.onnx")
    (text,), (known,) = blocks(PAGES["docs/ci.md"], "yaml"), blocks(REFERENCE, "json")
    Path("known.json").write_text(known)
    done = suite(text, "--known", "known.json", "-k", "models")
    assert done.code == 0, done.out + done.err
    assert sorted(own["test"]["flags"] for own in cases().values()) == [["-O1"], ["-O3"]]


def test_the_architecture_quotes_the_source():
    (loop,) = blocks(ARCHITECTURE, "python")
    source = (line.strip() for line in inspect.getsource(run_check).splitlines())  # each is sought after the last
    assert [line for line in loop.splitlines() if line.strip() not in source] == []
    steps = names(ARCHITECTURE, "Step")
    called = set(re.findall(r"\b([a-z_]+)\(", loop)) - {"len"}
    assert steps == sorted(called)


def test_the_architecture_has_the_layers_of_the_contract():
    contract = re.search(r"^layers = \[(.*?)\]", (ROOT / "pyproject.toml").read_text(), re.MULTILINE | re.DOTALL)[1]
    layers = [layer.split(" | ") for layer in re.findall('"(.*)"', contract) if layer not in ("__main__", "version")]
    stated = [([name.rstrip("/") for name in spans(first)], job) for first, job in rows(ARCHITECTURE, "Layer")]
    assert [packages for packages, _ in stated] == layers
    for packages, job in stated:
        for folder in (span for span in spans(job) if span.endswith("/")):
            assert any((ROOT / "checkmodel" / package / folder).is_dir() for package in packages), folder


def test_the_examples_in_python_run():
    shutil.copytree(ROOT / "examples", "examples")
    examples = [code for code in blocks(PAGES["docs/python.md"], "python") if code.startswith("import checkmodel")]
    assert len(examples) == 2
    for code in examples:
        exec(code, {})


def plain_lines(text):
    """Without numbers, the widths of columns and the architecture, which depend on the machine."""
    text = re.sub(r"-?\d[\d.]*(e[-+]\d+)?", "#", re.sub(r"\b(amd64|arm64)\b", "ARCH", text))
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


@pytest.mark.parametrize(
    ("page", "codes"), [("docs/tutorial.md", [1, 1, 0, 1]), ("README.md", [0])], ids=["tutorial", "readme"]
)
def test_the_commands_print_what_is_shown(page, codes):
    shutil.copytree(ROOT / "examples", "examples")
    scripts = [script.replace("scripts/run", "checkmodel") for script in blocks(PAGES[page], "sh")]
    commands = [script.splitlines()[0] for script in scripts if script.startswith("check")]
    for command, shown, code in zip(commands, blocks(PAGES[page], "text"), codes, strict=True):
        done = subprocess.run(shlex.split(command, comments=True), capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        printed = iter(plain_lines(done.stdout))  # each line is sought after the one before it
        assert [line for line in plain_lines(shown) if line not in printed] == [], done.stdout
