"""The manual against the product."""

import dataclasses
import re
import shutil
import subprocess
import typing

import pytest
from helpers import ROOT

import checkmodel
from checkmodel.system.limits import Limit
from checkmodel.values import options
from checkmodel.values.records import Change, Label, Run, Sighting
from checkmodel.values.results import Result
from checkmodel.values.terms import KIND_MEANINGS, WARNING_CODES


def test_the_manual_names_every_option_warning_and_limit_and_its_links_lead_somewhere():
    pages = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *(ROOT / "docs").glob("*.md")]
    manual = "\n".join(page.read_text() for page in pages)
    limits = [limit.variable for limit in vars(checkmodel.system.limits).values() if isinstance(limit, Limit)]
    assert [
        name
        for name in (*(option.long for option in options.OPTIONS.values()), *WARNING_CODES, *limits)
        if name not in manual
    ] == []
    links = [page.parent / target for page in pages for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links and [link for link in links if not link.exists()] == []


def keys_of(kind):
    for inner in typing.get_args(kind):
        yield from keys_of(inner)
    if dataclasses.is_dataclass(kind):
        for name, inner in typing.get_type_hints(kind).items():
            yield from (name, *keys_of(inner))


def test_the_manual_names_every_json_key_and_every_word_of_a_result():
    page = (ROOT / "docs/json.md").read_text()
    keys = {key for kind in (Result, Label, Run, Change, Sighting) for key in keys_of(kind)} - {"report"}
    assert sorted(key for key in keys if f"`{key}`" not in page) == []
    assert [kind for kind in KIND_MEANINGS if f"`{kind}`" not in (ROOT / "docs/diagnosis.md").read_text()] == []


@pytest.mark.full
def test_the_tutorial_runs_and_prints_what_it_shows():
    shutil.copytree(ROOT / "examples", "examples")
    text = (ROOT / "docs/tutorial.md").read_text()
    steps = re.findall(r"```sh\n((?:checkmodel|check-repro).*?)\n```\n\n```text\n(.*?)```", text, re.DOTALL)
    assert len(steps) == 4
    for command, shown in steps:
        printed = subprocess.run(command, shell=True, capture_output=True, text=True).stdout
        assert words_of(shown) and words_of(shown) <= words_of(printed), printed


def words_of(text):
    """Without numbers, which depend on the machine."""
    return set(re.findall(r"[A-Za-z][A-Za-z_-]+", text))
