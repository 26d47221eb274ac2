"""Adapt Markdown that is written for JupyterLab to the site."""

import base64
import html
import posixpath
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from urllib.parse import quote, unquote

DOWNLOADS, LITE = "_downloads", "lite"  # folders of the site
_CODE_OR_MARKUP = re.compile(
    r"(?P<ticks>`+)(?s:.+?)(?P=ticks)"
    r"|\[(?P<text>(?:[^\[\]]|\[[^\[\]]*\])*)\]\((?P<path>[^()\s:#]+\.(?:ipynb|md))(?P<anchor>#[^()\s]*)?\)"
    r"|<summary>(?P<summary>(?s:.*?))</summary>"
    r"|(?P<end></details>)"
)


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
            if match["path"]:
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
        target = posixpath.normpath(posixpath.join(posixpath.dirname(page), unquote(link["path"])))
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
