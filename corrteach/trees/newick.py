"""Newick and NEXUS text, to and from the arrays of a tree.

Nothing here recurses, so a ladder of any depth can be read. Underscores in names are kept. Comments,
support values, the names of inner nodes and the root's own branch are not.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from corrteach.arrays import Floats, Ints
from corrteach.errors import InputError


def _comment(nesting: int) -> str:
    inner = "|" + _comment(nesting - 1) if nesting else ""
    return rf"\[(?:[^\[\]]++{inner})*+\]"


# A quote opens a name only at the start of a word, so Darwin's_finch needs none.
WORD_START = r"(?<![^\s(),;=\]].)"
COMMENT_OR_QUOTE = re.compile(
    rf"""{_comment(4)}|'{WORD_START}(?:[^']++|'')*+'|"{WORD_START}(?:[^"\n]++|"")*+\""""
)
# A quoted name is set aside and stands in the text as its number between two of these.
MARK = "\0"
MARKED = re.compile(f"{MARK}(\\d+){MARK}")
MESQUITE_NOTE = re.compile(r"<[^<>=]*+=[^<>]*+>")
PUNCTUATION = re.compile(r"([(),])")
DECIMAL_COMMA = re.compile(r":\s*+([0-9]++,[0-9]++)(?:[eE]-?[0-9]++)?[,)]")
FIRST_WORD = re.compile(r"\s*(\w+)")
NEEDS_QUOTES = re.compile(r"""[\s()\[\]{}'",:;=]""")


@dataclass
class Description:
    """One tree of a file, not yet parsed."""

    newick: str
    quoted: list[str]
    translation: dict[str, str] = field(default_factory=dict)

    @property
    def is_cut_short(self) -> bool:
        text = self.newick
        return "(" not in text or text.count("(") > text.count(")") or text.count("[") > text.count("]")

    def name(self, word: str) -> str:
        if MARK not in word:
            return word
        return MARKED.sub(lambda mark: self.quoted[int(mark[1])], word)


def find_trees(text: str, source: str) -> list[Description]:
    """The trees in Newick or NEXUS text, at least one. `source` names the text in messages."""
    text = text.rstrip("\0")  # which a crash can leave at the end of a file
    if MARK in text:
        raise InputError(f"{source} is not text. Save the tree as Newick or NEXUS.")
    quoted: list[str] = []

    def set_aside(match: re.Match[str]) -> str:
        opening = match[0][0]
        if opening == "[":
            return ""
        quoted.append(match[0][1:-1].replace(2 * opening, opening))
        return f"{MARK}{len(quoted) - 1}{MARK}"

    text = COMMENT_OR_QUOTE.sub(set_aside, text).lstrip("\ufeff").strip()
    if text.startswith("<"):
        raise InputError(f"{source} is XML or a web page. Save the tree as Newick or NEXUS.")
    if re.search(r"(?im)^[ \t]*(?:#nexus|begin\s+trees\s*;)", text):
        trees = list(_nexus_trees(re.sub("(?i)#nexus", "", text, count=1), quoted, source))
    else:
        trees = [Description(_without_title(part), quoted) for part in text.split(";") if _has_tree(part)]
    if not trees:
        raise InputError(
            f"{source} holds no tree. It should be Newick, such as ((A:1,B:1):1,C:2); "
            "or NEXUS with a TREES block."
        )
    return trees


def _has_tree(statement: str) -> bool:
    return "(" in statement or ")" in statement


def _without_title(statement: str) -> str:
    """Some programs put a name or a line of counts before the tree."""
    start = re.search(r"(?m)^[ \t]*\(", statement)
    if not start or statement.count("(", 0, start.start()) != statement.count(")", 0, start.start()):
        start = re.match(r"[^(),]*\(", statement)
    return statement[start.end() - 1 :] if start else statement


def _nexus_trees(text: str, quoted: list[str], source: str) -> Iterator[Description]:
    name = Description("", quoted).name
    block = ""
    taxa_blocks: list[dict[str, str]] = []
    translation: dict[str, str] = {}
    for statement in text.split(";"):
        if not (first := FIRST_WORD.match(statement)):
            continue
        command, rest = first[1].lower(), statement[first.end() :]
        if command == "begin":
            block = rest.strip().lower()
            # Without a translation table, a number stands for a position in the list of taxa.
            translation = taxa_blocks[0] if len(taxa_blocks) == 1 else {}
        elif command == "taxlabels":
            taxa = [name(word) for word in rest.split()]
            taxa_blocks.append({str(i): taxon for i, taxon in enumerate(taxa, 1)} | {t: t for t in taxa})
        elif block == "trees" and command == "translate":
            translation = {}
            for entry in filter(None, map(str.strip, rest.split(","))):
                key, *taxon = entry.split(None, 1)
                if not taxon or "\n" in taxon[0] or name(key) in translation:
                    raise InputError(
                        f"The TRANSLATE table of {source} is broken at {name(entry)[:60]!r}. Each entry "
                        "needs a number of its own, a name and a comma."
                    )
                translation[name(key)] = name(taxon[0])
            translation = {taxon: taxon for taxon in translation.values()} | translation
        elif block == "trees" and command in ("tree", "utree"):
            yield Description(rest.partition("=")[2], quoted, translation)


def parse(tree: Description, source: str) -> tuple[Ints, Floats, list[str]]:
    """Parents, branch lengths and tip names. Tips are numbered as they come, inner nodes as they close."""

    def broken(problem: str) -> InputError:
        return InputError(f"Cannot read {source}: {problem}. Correct the file, or export the tree again.")

    newick = MESQUITE_NOTE.sub("", tree.newick).replace("\n", "").replace("\r", "").strip()
    if "[" in newick or "]" in newick:
        raise broken("a comment in square brackets is not opened or not closed")
    if (unclosed := newick.count("(") - newick.count(")")) != 0:
        raise broken(
            f"it is cut short, with {unclosed} '(' never closed" if unclosed > 0 else "a ')' has no '('"
        )
    if not newick.startswith("("):
        raise broken(f"a tree starts with '(', not {tree.name(newick)[:30]!r}")

    if comma := DECIMAL_COMMA.search(newick):
        raise broken(f"the branch length {comma[1]} has a decimal comma, or a tip has no length")

    pieces = PUNCTUATION.split(newick)
    n_tips = newick.count(",") + 1
    n_nodes = n_tips + newick.count("(")
    parent, lengths = [-1] * n_nodes, [""] * n_nodes
    words: list[str] = []
    open_clades: list[list[int]] = []
    next_inner, before = n_tips, ""
    for piece, mark in zip(pieces[:-1:2], pieces[1::2], strict=True):
        if before and not open_clades:
            raise broken("more follows the last ')'; each tree must end with ';'")
        if mark == "(":
            if before == ")" or piece.strip():
                raise broken(f"a comma is missing after {tree.name(piece)[:30] or ')'!r}")
            open_clades.append([])
        else:
            word, _, length = piece.partition(":")
            if before == ")":
                node = next_inner - 1
            else:
                node = len(words)
                words.append(word.strip())
            lengths[node] = length
            open_clades[-1].append(node)
            if mark == ")":
                for child in open_clades.pop():
                    parent[child] = next_inner
                next_inner += 1
        before = mark

    tips = [tree.name(word) for word in words]
    if tree.translation:
        if unknown := [tip for tip in tips if tip not in tree.translation and tip.isdigit()]:
            raise broken(f"tip {unknown[0]} is not in the table of taxa")
        tips = [tree.translation.get(tip, tip) for tip in tips]
    if "" in tips:
        raise broken(f"tip number {tips.index('') + 1} has no name")
    if unquoted := [word for word in words if word[0] in "'\""]:
        raise broken(f"the quote in {tree.name(unquoted[0])[:30]} is never closed")
    numbers = []
    for length in lengths:
        try:
            number = float(length) if length.strip() else math.nan
        except ValueError:
            number = math.inf
        if abs(number) > 1e100:
            raise broken(f"{tree.name(length).strip()[:30]!r} is not a branch length")
        numbers.append(number)
    numbers[-1] = 0.0
    return np.array(parent, dtype=np.intp), np.array(numbers), tips


def write(children: Sequence[Sequence[int]], length: Floats, tips: Sequence[str]) -> str:
    """Newick text, with every digit of the lengths and with quotes around names that need them."""
    endings = ["" if math.isnan(x) else f":{x!r}".removesuffix(".0") for x in length.tolist()]
    endings[-1] = ";"
    parts: list[str] = []
    pending: list[int | str] = [len(children) - 1]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            parts.append(item)
        elif item < len(tips):
            name = tips[item]
            parts += [
                "'" + name.replace("'", "''") + "'" if NEEDS_QUOTES.search(name) else name,
                endings[item],
            ]
        else:
            pending.append(")" + endings[item])
            for child in reversed(children[item]):
                pending += [child, ","]
            pending[-1] = "("
    return "".join(parts)
