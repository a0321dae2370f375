"""The manual against the product."""

import re

from helpers import ROOT

import checkmodel
from checkmodel.system.limits import Limit
from checkmodel.values import options
from checkmodel.values.terms import WARNING_CODES


def test_the_manual_names_every_option_warning_and_limit_and_its_links_lead_somewhere():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    manual = "\n".join(page.read_text() for page in pages)
    limits = [limit.variable for limit in vars(checkmodel.system.limits).values() if isinstance(limit, Limit)]
    assert [
        name
        for name in (*(option.long for option in options.OPTIONS.values()), *WARNING_CODES, *limits)
        if name not in manual
    ] == []
    links = [page.parent / target for page in pages for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links and [link for link in links if not link.exists()] == []
