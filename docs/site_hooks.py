"""MkDocs hooks: inline the gallery's source, add syntax highlighting, and merge parameter entries."""

import re
from itertools import groupby
from pathlib import Path
from typing import Any

import griffe
from mkdocs.structure.files import File, Files
from pygments.formatters import HtmlFormatter

ROOT = Path(__file__).resolve().parents[1]
SCRIPT_LINK = re.compile(r"^\[[^]]+\]\(\.\./(gallery/\w+\.py)\)$", re.MULTILINE)


def on_files(files: Files, config: Any) -> Files:
    """Add the style sheet for highlighted code."""
    style_sheet = HtmlFormatter().get_style_defs(".highlight")
    files.append(File.generated(config, "code.css", content=style_sheet))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Replace each line that only links to a gallery script by its source, which the site does not serve."""

    def format_source(link: re.Match[str]) -> str:
        return f'```python title="{link[1]}"\n{(ROOT / link[1]).read_text(encoding="utf-8")}```'

    return SCRIPT_LINK.sub(format_source, markdown)


class SharedDescriptions(griffe.Extension):
    """Keeps ``model, data, y`` as one entry, where griffe would repeat the description for each name."""

    def on_object(self, *, obj: griffe.Object, **_: Any) -> None:
        for section in obj.docstring.parsed if obj.docstring else []:
            if isinstance(section, griffe.DocstringSectionParameters | griffe.DocstringSectionAttributes):
                groups = [list(group) for _, group in groupby(section.value, lambda entry: entry.description)]
                section.value = [
                    type(group[0])(", ".join(entry.name for entry in group), description=group[0].description)
                    for group in groups
                ]
