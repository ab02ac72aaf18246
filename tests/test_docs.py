"""The docs name only what exists."""

import re

import click
import pytest

from tests.parts import ROOT
from whyidle.cli.main import COMMANDS, whyidle

PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/**/*.md")),
    *sorted(ROOT.glob("[es]*/README.md")),
]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_each_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text(encoding="utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


@pytest.mark.parametrize("name", COMMANDS)
def test_each_option_is_in_the_docs(name):
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    options = whyidle.get_command(None, name).params
    for option in (each for each in options if isinstance(each, click.Option)):
        assert any(re.search(rf"{flag}\b(?!-)", text) for flag in option.opts), option.opts
