"""The manual against the code and the files that it names."""

import re
from pathlib import Path

import pytest

import search_spaces
from study.planning.planner import prepare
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


def test_the_file_that_the_manual_gives_as_fair_demo_trains_what_that_preset_does(tmp_path):
    shown = re.search(r"(?s)```yaml\n(.*?)```", (ROOT / "docs/search.md").read_text(encoding="utf-8"))[1]
    (tmp_path / "shown.yaml").write_text(shown)
    ours, preset = (prepare(search_spaces.load(file)).plan for file in (tmp_path / "shown.yaml", "fair-demo"))
    assert [trial.training for trial in ours.trials] == [trial.training for trial in preset.trials]
