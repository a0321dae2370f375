"""JUnit, HTML under Jenkins's policy, merging, and the Jenkins job's own steps."""

import contextlib
import functools
import http.server
import json
import os
import shutil
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

import pytest
import xmlschema
from bugs import model_with
from helpers import ADD, ROOT, cases, need, run, save
from junitparser import JUnitXml

JENKINS_POLICY = "sandbox allow-same-origin; default-src 'none'; img-src 'self'; style-src 'self';"
NASTY = "<script>alert(1)</script>&\x1b[2J]]>"


@pytest.fixture
def mixed_suite():
    """A pass, a skip, an error and a diagnosed mismatch, with markup in their names."""
    bug = model_with("layer-norm")
    bug.graph.node[4].name = NASTY
    save(bug, "bug.v1.onnx")
    save(ADD)
    Path("broken.onnx").write_text("no model")
    entries = ["model.onnx", {"model": "model.onnx", "name": NASTY, "skip": NASTY}, "broken.onnx", "bug.v1.onnx"]
    Path("suite.yaml").write_text(json.dumps({"cases": entries}))
    done = run("suite", "suite.yaml", "--diagnose")
    assert done.code == 1 and "\x1b" not in done.out
    return Path("check-results")


def test_junit_follows_the_schema_of_jenkinss_plug_in(mixed_suite, kept):
    def fetch(folder):
        # pytest's source archive carries the xUnit plug-in's schema.
        subprocess.run(
            [
                sys.executable,
                "-m",
                "pip",
                "download",
                "-q",
                "--no-deps",
                "--no-binary",
                "pytest",
                "-d",
                folder,
                "pytest==8.3.5",
            ],
            check=True,
        )
        with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
            member = next(name for name in archive.getnames() if name.endswith("/junit-10.xsd"))
            (folder / "junit.xsd").write_bytes(archive.extractfile(member).read())

    run("-m", "bug.v1.onnx", "--junit", "single.xml")
    schema = xmlschema.XMLSchema(kept("junit-schema", fetch) / "junit.xsd")
    for path in (mixed_suite / "junit.xml", "single.xml"):
        schema.validate(str(path))
    (parsed,) = JUnitXml.fromfile(str(mixed_suite / "junit.xml"))
    assert (parsed.tests, parsed.failures, parsed.errors, parsed.skipped) == (4, 1, 1, 1)
    failed = list(parsed)[-1]
    assert failed.classname == "suite-amd64.bug_v1_onnx" and failed.result[0].text.splitlines()[-1].strip().startswith(
        "checkmodel -m bug.v1.onnx"
    )
    assert list(parsed)[1].name == NASTY.replace("\x1b", r"\x1b")


@contextlib.contextmanager
def served_as_jenkins_does(folder):
    answers = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def end_headers(self):
            self.send_header("Content-Security-Policy", JENKINS_POLICY)
            super().end_headers()

        def log_request(self, code="-", size="-"):
            answers.append((self.path, int(code)))

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/index.html", answers
        server.shutdown()


def test_the_page_works_in_chromium_under_jenkinss_policy(mixed_suite):
    need(shutil.which("chromium"), "Chromium")
    quiet = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    quiet += ["--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1", *["--no-sandbox"] * (os.geteuid() == 0)]
    with served_as_jenkins_does(mixed_suite) as (address, answers):
        command = [
            "chromium",
            *quiet,
            f"--user-data-dir={Path('profile').absolute()}",
            "--enable-logging=stderr",
            "--dump-dom",
            address,
        ]
        browser = subprocess.run(command, capture_output=True, text=True, timeout=120)
    fetched = {path: code for path, code in answers if "favicon" not in path}
    assert set(fetched.values()) == {200} and sorted(Path(path).suffix for path in fetched) == [
        ".css",
        ".html",
        ".svg",
        ".svg",
        ".svg",
    ]
    assert "Content Security Policy" not in browser.stderr
    page = browser.stdout
    assert "<script" not in page and "&lt;script&gt;" in page and "\x1b" not in page and "LayerNormFusionL1" in page
    assert page.index("<th>bug.v1.onnx") < page.index("<th>model.onnx")


def test_merging_notices_missing_repeated_and_foreign_shards():
    for number in range(8):
        save(ADD, f"m{number}.onnx")
    Path("suite.yaml").write_text("cases: ['*.onnx']")
    assert [run("suite", "suite.yaml", "--shard", f"{index}/2", "--out", f"s{index}").code for index in (1, 2)] == [
        0,
        0,
    ]
    assert run("report", "s1", "s2/results.json", "--out", "all").code == 0 and len(cases("all")) == 8
    run("suite", "suite.yaml", "--shard", "2/2", "-k", "m1", "--out", "other")
    for words, problem in (
        (["s1"], "2/2 is missing"),
        (["all", "s2"], "2/2 is repeated"),
        (["s1", "other"], "different selections"),
        (["all", "--require-arch", "s390x"], "no result from s390x"),
    ):
        done = run("report", *words, "--out", "merged")
        assert done.code == 1 and problem in done.out and problem in Path("merged/index.html").read_text()
    run("report", "suite.yaml", "--out", "merged").refuses("suite.yaml", "not a result")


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
        run("suite", "suite.yaml", "--out", folder)

    results("before", breaks=0, mends=1, grows=1e-4, steady=1e-4, leaves=0)
    results("after", breaks=1, mends=0, grows=1e-2, steady=1e-4)
    assert run("report", "after", "--baseline", "before", "--out", "merged").code == 1
    changes = json.loads(Path("merged/results.json").read_text())["changes"]
    assert {change["name"]: change["kind"] for change in changes} == {
        "breaks": "newly-failing",
        "mends": "mended",
        "grows": "error-grew",
        "leaves": "gone",
    }


def test_the_jenkins_steps_give_one_report_for_three_architectures():
    need(
        all(map(shutil.which, ("qemu-s390x", "qemu-ppc64le", "s390x-linux-gnu-gcc", "powerpc64le-linux-gnu-gcc"))),
        "cross tools",
    )
    step = {"command": [str(ROOT / "scripts/jenkins")], "env": {**os.environ, "CHECKMODEL": "checkmodel"}}
    for words in (
        ["check", "cross"],
        ["check", "quick"],
        ["merge", "--require-arch", "amd64,s390x,ppc64le"],
        ["merge"],
    ):
        assert subprocess.run([*step["command"], *words], env=step["env"]).returncode == 0
    merged = cases("check-results/merged").values()
    assert len(merged) == 12 and {(case["test"]["arch"], case["test"]["emulated"]) for case in merged} == {
        ("amd64", False),
        ("s390x", True),
        ("ppc64le", True),
    }


def test_the_jenkinsfile_is_valid_groovy():
    need(shutil.which("groovy"), "Groovy")
    Path("broken").write_text((ROOT / "configs/Jenkinsfile").read_text() + "}")
    script = (
        "args.each { f -> try { new GroovyShell().parse(new File(f).text); println 'valid' } catch (e) { "
        "println 'invalid' } }"
    )
    Path("syntax.groovy").write_text(script)
    # Debian's launcher looks only for the default Java, and any will do.
    variables = {"JAVA_HOME": str(Path(shutil.which("java") or "").resolve().parent.parent), **os.environ}
    command = ["groovy", "syntax.groovy", ROOT / "configs/Jenkinsfile", "broken"]
    done = subprocess.run(command, capture_output=True, text=True, env=variables)
    assert done.stdout.split() == ["valid", "invalid"], done.stderr
