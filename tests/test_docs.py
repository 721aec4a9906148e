"""Every example in the README and under docs/ runs, and every link between pages leads somewhere."""

import re
from pathlib import Path

import pytest

from tightrope.files.specs import Spec

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(language):
    return [pytest.param(page, id=str(page.relative_to(ROOT))) for page in PAGES if blocks(page, language)]


@pytest.mark.parametrize("page", pages_with("python"))
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), namespace)


@pytest.mark.parametrize("page", pages_with("toml"))
def test_the_specs_of_a_page_build(page):
    for block in blocks(page, "toml"):
        assert Spec.from_toml(block).build(horizon=1000).outcomes


def test_links_lead_to_files_and_the_readme_lists_every_page():
    links = {page: re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()) for page in PAGES}
    assert not [(page.name, link) for page in PAGES for link in links[page] if not (page.parent / link).exists()]
    assert set(PAGES[1:]) <= {ROOT / link for link in links[PAGES[0]]}
