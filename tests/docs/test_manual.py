"""The manual against the code and the files that it names."""

import re
from pathlib import Path

import pytest

from tests.docs import reference

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_api_reference_is_up_to_date():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.render(), "run 'make reference'"


def test_every_public_name_has_a_docstring():
    entries = [entry for section in reference.entries().values() for entry in section]
    # A dataclass without a docstring gets its signature as one.
    assert [heading for heading, value in entries if not value.__doc__ or re.match(r"\w+\(", value.__doc__)] == []


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_and_every_named_file_exists(page):
    text = page.read_text(encoding="utf-8")
    for file, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
    named = re.findall(r"\b(?:study|criteria|search_spaces|tests|benchmarks)/[\w/.-]*\w", text)
    assert [path for path in named if not (ROOT / path).exists()] == []
