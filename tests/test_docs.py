"""The manual's code runs and prints what it shows, its links resolve, and its indexes are complete."""

import re
from pathlib import Path
from typing import NamedTuple

import pytest

import stabviz

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
FENCED_BLOCK = re.compile(r"^(`{3,})([^\n`]*)\n(.*?)^\1$", re.MULTILINE | re.DOTALL)


class Example(NamedTuple):
    line: int
    code: str
    expected_output: str | None


def iter_examples(text):
    """Yield each `python` block, with the `text` block that directly follows it as its expected output.

    Blocks marked `py` are shown but not run.
    """
    for block in FENCED_BLOCK.finditer(text):
        if block[2] == "python":
            next_block = FENCED_BLOCK.match(text, block.end() + len("\n\n"))
            expected_output = next_block[3] if next_block and next_block[2] == "text" else None
            yield Example(text.count("\n", 0, block.start(3)), block[3], expected_output)


def read_text(page):
    return page.read_text(encoding="utf-8")


def find_links(text):
    """Return the targets of the relative links and images outside code."""
    prose = re.sub(r"`[^`\n]*`", "", FENCED_BLOCK.sub("", text))
    return [target for target in re.findall(r"\]\(([^)\s]+)\)", prose) if "://" not in target]


def find_anchors(text):
    headings = re.findall(r"^#+ (.+)$", FENCED_BLOCK.sub("", text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def split_lines(text):
    return [line.rstrip() for line in text.splitlines()]


def test_only_python_blocks_are_examples_and_only_adjoining_text_is_their_output():
    text = (
        "```python\na\n```\n\n```text\n1\n```\n\n```py\nb\n```\n\n"
        "````markdown\n```python\nc\n```\n````\n\n```python\nd\n```\n\nWords.\n\n```text\n2\n```\n"
    )
    assert list(iter_examples(text)) == [Example(1, "a\n", "1\n"), Example(19, "d\n", None)]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(iter_examples(read_text(page)))], ids=lambda page: page.name
)
def test_code_runs_in_order_and_prints_what_is_shown(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for example in iter_examples(read_text(page)):
        # The padding makes a traceback point at the line in the page.
        exec(compile("\n" * example.line + example.code, page, "exec"), namespace)
        printed = capsys.readouterr().out
        if example.expected_output is not None:
            assert split_lines(printed) == split_lines(example.expected_output), (
                f"{page.name}:{example.line} prints\n{printed}"
            )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_and_image_targets_exist(page):
    broken = []
    for link in find_links(read_text(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in find_anchors(read_text(target))):
            broken.append(link)
    assert broken == []


def test_gallery_page_links_every_script_and_its_image():
    scripts = [path.stem for path in (ROOT / "gallery").glob("*.py")]
    expected = {link for name in scripts for link in (f"../gallery/{name}.py", f"images/{name}.png")}
    assert scripts
    assert expected - set(find_links(read_text(DOCS / "gallery.md"))) == set()


def test_every_page_is_in_the_navigation():
    listed = re.findall(r": (\w+\.md)$", read_text(ROOT / "mkdocs.yml"), re.MULTILINE)
    assert sorted(listed) == sorted(page.name for page in DOCS.glob("*.md"))


def test_the_reference_has_every_public_name():
    documented = re.findall(r"^::: stabviz\.(\w+)$", read_text(DOCS / "api.md"), re.MULTILINE)
    assert sorted(documented) == sorted(stabviz.__all__)
