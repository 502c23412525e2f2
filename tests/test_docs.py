"""The docs agree with the code, and their links lead somewhere."""

import re
import runpy
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

from runner.common import limits

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [
    *ROOT.glob("*.md"),
    *DOCS.rglob("*.md"),
    *(page for folder in ("examples", "sample", "tasks") for page in (ROOT / folder).rglob("README.md")),
]
VARIABLE = re.compile(r"\bRUNNER_[A-Z_]*[A-Z]\b")


def texts(*folders):
    """The text of every source file, script and template in these folders."""
    for folder in folders:
        for file in (ROOT / folder).rglob("*"):
            if file.is_file() and "__pycache__" not in file.parts:
                yield file.read_text(encoding="utf-8", errors="replace")


def parse(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def links(page):
    """Each relative link and image of the page, as a path and an anchor."""
    for token in (child for block in parse(page) for child in block.children or ()):
        url = urlsplit(token.attrGet("href") or token.attrGet("src") or "")
        if not url.scheme and (url.path or url.fragment):
            yield (page.parent / unquote(url.path)).resolve() if url.path else page, url.fragment


def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    tokens = parse(page)
    titles = [tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def variable_rows():
    """The row of each variable in the table of them."""
    rows = (DOCS / "reference/variables.md").read_text(encoding="utf-8").splitlines()
    return {
        name: row for row in rows if row.startswith("| `") for name in VARIABLE.findall(row.split("|")[1])
    }


def test_the_command_reference_is_current():
    generator = runpy.run_path(str(DOCS / "generate.py"))
    stored = generator["PAGE"].read_text(encoding="utf-8")
    assert stored == generator["command_reference"](), "Run `make docs`."


def test_the_table_of_variables_has_exactly_those_of_the_source():
    assert set(variable_rows()) == {name for text in texts("runner") for name in VARIABLE.findall(text)}


def test_the_table_gives_each_limit_its_default():
    rows = variable_rows()
    found = [limit for limit in vars(limits).values() if isinstance(limit, limits.Limit)]
    assert found
    for limit in found:
        number, _, unit = rows[limit.variable].split("|")[2].strip().partition(" ")
        assert int(number.replace(",", "")) * {"": 1, "MiB": 2**20, "GiB": 2**30}[unit] == limit.default


def test_every_link_and_anchor_resolves():
    broken = [
        f"{page.relative_to(ROOT)}: {target}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_the_readme_links_to_every_page():
    assert set(DOCS.rglob("*.md")) <= {target for target, _ in links(ROOT / "README.md")}


def test_every_page_that_the_code_names_exists():
    sources = [*texts("runner", "benchmarks", "examples", ".ci"), (ROOT / "tests/conftest.py").read_text()]
    named = {path for text in sources for path in re.findall(r"(?<![\w/])docs/[\w/-]+\.md", text)}
    assert named
    assert not [path for path in named if not (ROOT / path).is_file()]


def test_every_source_path_that_the_docs_name_exists():
    pattern = r"`((?:runner|benchmarks|\.ci)/(?!_bundled)[\w./-]*)`"
    named = {path for page in PAGES for path in re.findall(pattern, page.read_text(encoding="utf-8"))}
    assert named
    assert not [path for path in named if not (ROOT / path).exists()]
