"""The manual's links and generated pages."""

import re

import pytest
from markdown_it import MarkdownIt

from scripts.generate_reference import DOCS_DIRECTORY, PAGES
from tests.support.commands import CHECKOUT

MARKDOWN_FILES = sorted([*CHECKOUT.glob("*.md"), *DOCS_DIRECTORY.glob("*.md"), CHECKOUT / "benchmarks" / "README.md"])


def parse_markdown(path):
    return MarkdownIt("commonmark").enable("table").parse(path.read_text("utf-8"))


def list_anchors(path):
    tokens = parse_markdown(path)
    headings = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_relative_links_resolve():
    links = [
        (path, child.attrs.get("href") or child.attrs["src"])
        for path in MARKDOWN_FILES
        for token in parse_markdown(path)
        for child in token.children or []
        if child.type in ("link_open", "image")
    ]
    broken_links = []
    for path, url in links:
        filename, _, anchor = url.partition("#")
        target = path.parent / filename if filename else path
        if "://" not in url and not (target.exists() and (not anchor or anchor in list_anchors(target))):
            broken_links.append(f"{path.name}: {url}")
    assert links
    assert broken_links == []


@pytest.mark.parametrize("filename", PAGES)
def test_generated_page_matches_source(filename):
    assert (DOCS_DIRECTORY / filename).read_text("utf-8") == PAGES[filename](), "Run `make docs`."
