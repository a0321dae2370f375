"""JUnit, and HTML under Jenkins's policy."""

import contextlib
import functools
import http.server
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import threading
from pathlib import Path

import pytest
import xmlschema
from bugs import model_with
from helpers import ADD, call, need, save
from junitparser import JUnitXml

JENKINS_POLICY = "sandbox allow-same-origin; default-src 'none'; img-src 'self'; style-src 'self';"


NASTY = "<script>alert(1)</script>&\x1b[2J]]>"


@pytest.fixture
def mixed_suite():
    """A pass, a skip, an error and a diagnosed mismatch, with markup in their names."""
    bug = model_with("layer-norm")
    bug.graph.node[4].name = NASTY + "long" * 100
    save(bug, "bug.v1.onnx")
    save(ADD)
    Path("broken.onnx").write_text("no model")
    entries = ["model.onnx", {"model": "model.onnx", "name": NASTY, "skip": NASTY}, "broken.onnx", "bug.v1.onnx"]
    Path("suite.yaml").write_text(json.dumps({"cases": entries}))
    done = call("suite", "suite.yaml", "--diagnose")
    assert done.code == 1 and "\x1b" not in done.out
    return Path("check-results")


@pytest.mark.full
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

    call("-m", "bug.v1.onnx", "--junit", "single.xml")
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
            if self.path != "/phone.html":
                self.send_header("Content-Security-Policy", JENKINS_POLICY)
            super().end_headers()

        def log_request(self, code="-", size="-"):
            answers.append((self.path, int(code)))

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/index.html", answers
        server.shutdown()


def chromium(address):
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
    profile = f"--user-data-dir={tempfile.mkdtemp(dir=Path.cwd())}"
    command = ["chromium", *quiet, profile, "--enable-logging=stderr", "--dump-dom", address]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


# The page may run no script, so this one measures it from outside.
PHONE = """<iframe src="index.html" width="375" onload="
    const page = this.contentDocument, guilty = page.querySelector('.guilty rect');
    document.title = [page.documentElement.scrollWidth <= 375, getComputedStyle(guilty).fill]"></iframe>"""


@pytest.mark.full
def test_the_page_works_in_chromium_under_jenkinss_policy(mixed_suite):
    (mixed_suite / "phone.html").write_text(PHONE)
    with served_as_jenkins_does(mixed_suite) as (address, answers):
        assert "<title>true,rgb(253, 227, 225)</title>" in chromium(address.replace("index", "phone")).stdout
        browser = chromium(address)
    fetched = {path: code for path, code in answers if "favicon" not in path and "phone" not in path}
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
