"""The course's pages: their table of contents, and their Markdown as the site needs it."""

import base64
import html
import posixpath
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

import yaml

from corrteach.course import materials
from corrteach.course.notebooks import read_notebook
from corrteach.errors import InputError
from corrteach.text import read_text

DOWNLOADS, LITE = "_downloads", "lite"  # folders of the site
_CODE_OR_MARKUP = re.compile(
    r"(?P<ticks>`+)(?s:.+?)(?P=ticks)"
    r"|\[(?P<text>(?:[^\[\]]|\[[^\[\]]*\])*)\]"
    r"\((?P<path>[^()\s:#]+\.(?:ipynb|md)|(?=#))(?P<anchor>#[^()\s]*)?\)"
    r"|<summary>(?P<summary>(?s:.*?))</summary>"
    r"|(?P<end></details>)"
)

Parts = dict[str, list[str]]  # each caption, with its pages as paths from the course's folder


def place(page: str) -> str:
    """Where a page goes on the site: where it is in the course, but for the front page."""
    return "index.md" if page == "book/index.md" else page


def fold_labels(code: str) -> dict[str, str]:
    """A folded cell goes by its opening comment, as it does in JupyterLab, which shows its first line."""
    comment = re.match(r"# *(.+?)\.?$", code, re.MULTILINE)
    about = f": {comment[1]}" if comment else ""
    return {"code_prompt_show": f"Show the code{about}", "code_prompt_hide": f"Hide the code{about}"}


@dataclass
class Site:
    """What a link can lead to. Paths start from the course's folder."""

    pages: Collection[str]
    downloads: Mapping[str, bytes]
    is_preview: bool

    def adapt(self, markdown: str, page: str) -> str:
        def replace(match: re.Match[str]) -> str:
            if match["path"] is not None:
                return self._link(match, page)
            # Markdown and maths are read inside HTML only where blank lines set them apart.
            if match["summary"]:
                return f"<summary>\n\n{match['summary'].strip()}\n\n</summary>\n\n"
            return "\n\n</details>\n\n" if match["end"] else match[0]

        markdown = markdown.replace("<!-- run -->", _bar([_run("Run the course", "", page)]))
        return _CODE_OR_MARKUP.sub(replace, markdown)

    def notebook_bar(self, chapter: str, exercises: str) -> str:
        """Links that open a chapter and its exercises in JupyterLite, and that download them."""
        offers = [
            (_run, "Run this chapter", chapter),
            (_run, "Do the exercises", exercises),
            (self._download, "Download this notebook", chapter),
            (self._download, "Download the exercises", exercises),
        ]
        links = [link(text, path, chapter) for link, text, path in offers if path in self.downloads]
        return _bar(links)

    def _link(self, link: re.Match[str], page: str) -> str:
        path = unquote(link["path"]) or posixpath.basename(page)  # a bare anchor is on the same page
        target = posixpath.normpath(posixpath.join(posixpath.dirname(page), path))
        if target in self.pages:
            # JupyterLab keeps a heading's capitals and punctuation in its anchor, and the site does not.
            anchor = re.sub(r"[^#\w-]", "", unquote(link["anchor"] or "").lower())
            return f"[{link['text']}](<{_from(page, place(target))}{anchor}>)"
        if target in self.downloads:
            return self._download(link["text"], target, page)
        if self.is_preview or target.startswith("solutions/"):
            return link["text"]
        return link[0]  # for Sphinx to report as broken

    def _download(self, text: str, target: str, page: str) -> str:
        # A chapter and its exercises share a name, and would meet in the reader's downloads folder.
        name = posixpath.basename(target)
        if target.startswith("exercises/"):
            name = name.replace(".ipynb", "_exercises.ipynb")
        address = quote(_from(page, f"{DOWNLOADS}/{target}"))
        content = base64.b64encode(self.downloads[target]).decode()  # for course.js
        return f'<a href="{address}" download="{html.escape(name)}" data-content="{content}">{text}</a>'


def _run(text: str, target: str, page: str) -> str:
    """A link into JupyterLite, which with no `target` opens on the contents."""
    # Without `reset`, every notebook that was ever left open would start a Python of its own.
    query = f"path={quote(target)}&amp;reset" if target else "reset"
    return f'<a class="corrteach-run" href="{_from(page, LITE)}/lab/index.html?{query}">{text}</a>'


def _bar(links: list[str]) -> str:
    return f'<p class="corrteach-downloads">{" ".join(links)}</p>'


def _from(page: str, target: str) -> str:
    return posixpath.relpath(target, posixpath.dirname(place(page)) or ".")


def contents(root: Path) -> Parts:
    """The pages under `root`, each in the first part of book/_toc.yml that takes it."""
    outline = yaml.safe_load((materials.folder("book") / "_toc.yml").read_text("utf-8"))
    found: Parts = {}
    seen = {"book/index.md"}
    for part in outline["parts"]:
        for entry in part["chapters"]:
            for path in sorted(root.glob(entry["glob"])):
                page = path.relative_to(root).as_posix()
                if page not in seen and not path.name.startswith((".", "_")):
                    seen.add(page)
                    found.setdefault(part["caption"], []).append(page)
    return found


def _title(page: Path) -> str:
    """The page's first heading. A notebook that a student has damaged goes by the name of its file."""
    try:
        if page.suffix == ".ipynb":
            text = "\n".join(
                cell.source for cell in read_notebook(page).cells if cell.cell_type == "markdown"
            )
        else:
            text = read_text(page)
    except InputError:
        text = ""
    heading = re.search(r"^# +(.+)", text, re.MULTILINE)
    return heading[1].strip() if heading else page.stem


def exercises_for(page: str) -> str:
    return f"exercises/{Path(page).name}"


def contents_markdown(root: Path, listed: Parts, up: str = "") -> str:
    """A list of links for each part. `up` leads from the page that shows them to `root`."""
    lines = []
    for caption, pages in listed.items():
        lines += ["", f"## {caption}", ""]
        for page in pages:
            targets = {_title(root / page): page}
            if (root / exercises_for(page)).is_file():
                targets["exercises"] = exercises_for(page)
            links = (f"[{text}]({up}{target.replace(' ', '%20')})" for text, target in targets.items())
            lines.append("- " + " · ".join(links))
    return "\n".join(lines) + "\n"
