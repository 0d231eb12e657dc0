"""Every relative link in the docs leads to a file, and every anchor to a heading in it."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

CHECKOUT = Path(__file__).resolve().parents[2]
PAGES = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "benchmarks/README.md"]
PAGES += sorted(str(path.relative_to(CHECKOUT)) for path in CHECKOUT.glob("docs/**/*.md"))


def parse(page):
    """The targets of a page's links and images, and the anchors that GitHub gives its headings."""
    tokens = MarkdownIt().enable("table").parse(page.read_text())
    targets, anchors, seen = [], set(), Counter()
    for number, token in enumerate(tokens):
        children = token.children or ()
        targets += [each.attrs.get("href", each.attrs.get("src")) for each in children if each.attrs]
        if number and tokens[number - 1].type == "heading_open":
            title = "".join(each.content for each in children if each.type in ("text", "code_inline"))
            anchor = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            anchors.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
            seen[anchor] += 1
    return targets, anchors


def broken_links(page):
    targets, own_anchors = parse(page)
    anchors, broken = {page: own_anchors}, []
    for target in targets:
        url = urlsplit(target)
        if url.scheme or url.netloc:
            continue
        path = (page.parent / unquote(url.path)).resolve() if url.path else page
        if url.fragment and path not in anchors and path.suffix == ".md" and path.exists():
            anchors[path] = parse(path)[1]
        if not path.exists() or (url.fragment and unquote(url.fragment) not in anchors.get(path, ())):
            broken.append(target)
    return broken


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    assert broken_links(CHECKOUT / page) == []


def test_missing_files_and_anchors_are_found(tmp_path):
    (tmp_path / "other.md").write_text("# The `make_reader` call, again\n## Twice\n## Twice\n```sh\n# comment\n```\n")
    good = ["other.md", "other.md#the-make_reader-call-again", "other.md#twice-1", "#own", "https://example.com/x#y"]
    bad = ["absent.md", "other.md#comment", "other.md#twice-2", "#twice"]
    links = " ".join(f"[text]({target})" for target in good + bad)
    (tmp_path / "page.md").write_text(f"# Own\n\n| A |\n|---|\n| {links} ![](absent.png) `[code](no-link.md)` |\n")
    assert broken_links(tmp_path / "page.md") == [*bad, "absent.png"]
