import json
import re
from pathlib import Path

import pytest

from trainshed.project.definition import Project
from trainshed.project.loader import load_project
from trainshed.recipes.candidate import Candidate

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PROJECT_FILES = [
    pytest.param(block, id=page.name)
    for page in PAGES
    for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)
    if re.search(r"^data: ", block, re.MULTILINE)
]


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def list_anchors(page):
    """Return the anchors that GitHub generates for the page's headings."""
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("text", PROJECT_FILES)
def test_documented_project_files_are_valid(text, tmp_path):
    (tmp_path / "project.yaml").write_text(text if "name: " in text else f"name: a\n{text}")
    assert load_project(tmp_path / "project.yaml").resolve_candidates()


@pytest.mark.parametrize("file", sorted((ROOT / "examples").glob("*.yaml")), ids=lambda f: f.name)
def test_example_projects_are_valid(file):
    assert load_project(file).resolve_candidates()


def test_every_key_is_documented():
    page = (ROOT / "docs/project-file.md").read_text().partition("A fuller file")[0]
    assert set(re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE)) == set(Project.model_fields)
    recipes = (ROOT / "docs/recipes.md").read_text()
    assert [key for key in Candidate.model_fields if f"`{key}`" not in recipes] == []


def test_shipped_json_schema_is_current():
    """Regenerate the schema with `make schema`."""
    shipped = json.loads((ROOT / "docs/project.schema.json").read_text())
    assert shipped == Project.model_json_schema()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    broken_links = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(f"{path}#{anchor}")
    assert broken_links == []


def test_readme_indexes_every_page():
    index = (ROOT / "README.md").read_text().partition("## Documentation")[2]
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in index] == []
