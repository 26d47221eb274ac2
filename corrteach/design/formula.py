"""What a formula asks for: its response, fixed terms, offsets and random terms. No data are read here."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from corrteach.arguments import shown
from corrteach.design.columns import no_such_column
from corrteach.design.expressions import CONSTANTS, FACTOR_FUNCTIONS
from corrteach.design.syntax import COMPARISONS, Node, Parser, name_node
from corrteach.errors import InputError

Dialect = Literal["lme4", "phyr"]
Term = tuple[Node, ...]  # the variables multiplied; () is the intercept
Product = frozenset[Node]
MAX_TERMS, MAX_RANDOM_TERMS = 5000, 200


@dataclass(frozen=True)
class Part:
    """One column of a grouping. `declared`: written as factor(g). `related`: written as g__."""

    column: str
    declared: bool = False
    related: bool = False

    @property
    def label(self) -> str:
        return f"factor({self.column})" if self.declared else self.column + "__" * self.related


@dataclass(frozen=True)
class Bar:
    """A random term, (effects | group). With `slope_alone`, the intercept only decides the contrasts."""

    effects: tuple[Term, ...]
    group: str
    parts: tuple[Part, ...]
    slope_alone: bool = False


@dataclass(frozen=True)
class Formula:
    written_response: str
    response: tuple[Node, ...]  # successes and failures for cbind()
    fixed: tuple[Term, ...]
    offsets: tuple[Node, ...]
    bars: tuple[Bar, ...]
    predictors: tuple[Node, ...]  # the variables of the fixed terms and the random slopes
    columns: tuple[str, ...]
    alone: frozenset[str]  # the columns that are predictors as they stand, be they numbers or labels
    computed: frozenset[str]  # the columns whose values go into arithmetic, the response or an offset


def columns_in(nodes: Iterable[Node], available: Collection[str]) -> list[str]:
    """The columns that these expressions read."""
    names = dict.fromkeys(inner.value for node in nodes for inner in node.walk() if inner.kind == "name")
    for name in names:
        if name not in available and name not in CONSTANTS:
            raise no_such_column(name, available)
    return [name for name in names if name in available]


def measured_in(node: Node) -> Iterator[str]:
    """The names whose values count: not f in factor(f) or in f == "a"."""
    if node.kind == "name":
        yield node.value
    as_labels = node.value in FACTOR_FUNCTIONS or node.value == "%in%"
    as_labels |= node.value in COMPARISONS and any(arg.kind == "text" for arg in node.args)
    for arg in node.args:
        if not (as_labels and arg.kind == "name"):
            yield from measured_in(arg)


def unwrapped(node: Node, functions: Collection[str] = ("I",)) -> Node:
    """The expression inside any brackets, and any calls of these functions."""
    while node.args and (node.kind == "()" or (node.kind == "call" and node.value in functions)):
        node = node.args[0]
    return node


def is_bar(node: Node) -> bool:
    return node.kind == "binary" and node.value in ("|", "||")


def is_call(node: Node, function: str) -> bool:
    return node.kind == "call" and node.value == function


class Algebra:
    """Wilkinson and Rogers' rules, as R applies them: a*b = a + b + a:b, a/b = a + a:b, and so on."""

    def __init__(self, node: Node, dot: Iterable[str] = ()) -> None:
        self.dot = [name_node(column) for column in dot]
        self.intercept = True
        self.order: dict[Node, int] = {}
        self.products = self.expand(node)

    def terms(self) -> list[Term]:
        """Main effects first; within a term, variables in the order of their first mention."""
        terms = [tuple(sorted(product, key=self.order.__getitem__)) for product in self.products]
        return [()] * self.intercept + sorted(terms, key=len)

    def expand(self, node: Node, adding: bool = True) -> list[Product]:
        if node.kind == "()" or (node.kind, node.value) == ("unary", "+"):
            return self.expand(node.args[0], adding)
        if node.kind == "sum" or (node.kind, node.value) == ("unary", "-"):
            kept: dict[Product, None] = {}
            for operand in node.args if node.kind == "sum" else (node,):
                if (operand.kind, operand.value) == ("unary", "-"):
                    for product in self.expand(operand.args[0], not adding):
                        kept.pop(product, None)
                else:
                    kept.update(dict.fromkeys(self.expand(operand, adding)))
            return list(kept)
        if node.kind == "number" and float(node.value) in (0, 1):
            self.intercept = (float(node.value) == 1) == adding
            return []
        if node.kind in ("number", "text"):
            raise InputError(
                f"{node.text} cannot be a term of a formula. Arithmetic goes inside I(), as in I(2 * x), "
                "and a column name with spaces in backticks, as in `wind speed`."
            )
        if node.kind == "binary" and node.value in ("*", ":", "/", "^", "%in%"):
            return self.combine(node, adding)
        variables = self.dot if node.text == "." else [node]
        for variable in variables:
            self.order.setdefault(variable, len(self.order))
        return [frozenset([variable]) for variable in variables]

    def combine(self, node: Node, adding: bool) -> list[Product]:
        left = self.expand(node.args[0], adding)
        if node.value == "^":
            return self.power(node, left)
        right = self.expand(node.args[1], adding)
        if not left or not right:
            raise InputError(f"Cannot read {node.text} as terms. For arithmetic, write I({node.text}).")
        if node.value == ":":
            return self.cross(left, right)
        if node.value == "%in%":
            return self.cross(left, [frozenset().union(*right)])
        if node.value == "/":
            return list(dict.fromkeys(left + self.cross([frozenset().union(*left)], right)))
        return list(dict.fromkeys(left + right + self.cross(left, right)))

    def power(self, node: Node, base: list[Product]) -> list[Product]:
        exponent = node.args[1]
        # R reads x^2 as x, which is never what its writer meant.
        if len(base) < 2 or exponent.kind != "number" or not 1 <= float(exponent.value) < 100:
            raise InputError(
                f"In a formula, ^ gives interactions, as in (a + b + c)^2. For a power, write I({node.text})."
            )
        products = base
        for _ in range(min(int(float(exponent.value)), len(base)) - 1):
            products = self.cross(base, products)
        return products

    @staticmethod
    def cross(left: list[Product], right: list[Product]) -> list[Product]:
        if len(left) * len(right) > MAX_TERMS:
            raise InputError(
                f"The formula multiplies out to over {MAX_TERMS:,} terms. Use fewer interactions."
            )
        return list(dict.fromkeys(first | second for first in left for second in right))


def check_random_terms(count: int) -> None:
    if count > MAX_RANDOM_TERMS:
        raise InputError(f"The formula multiplies out to over {MAX_RANDOM_TERMS} random terms. Use fewer.")


def groupings(node: Node, available: Collection[str], dialect: Dialect) -> list[tuple[str, tuple[Part, ...]]]:
    """The name and columns of each grouping right of a bar: a/b gives a and b:a."""
    if node.kind == "()":
        return groupings(node.args[0], available, dialect)
    if node.kind == "binary" and node.value in ("/", ":", "@"):
        if node.value == "@" and dialect != "phyr":
            raise InputError(f"The @ in {node.text} is for pglmm. In other models, join groups with a colon.")
        left, right = (groupings(arg, available, dialect) for arg in node.args)
        check_random_terms(len(left) * len(right))
        if node.value == "/":
            outer, outer_parts = left[-1]
            return left + [(f"{name}:{outer}", parts + outer_parts) for name, parts in right]
        return [(a + node.value + b, first + second) for a, first in left for b, second in right]
    declared = node.kind == "call" and node.value in ("factor", "as.factor") and len(node.args) == 1
    column = node.args[0] if declared else node
    if column.kind != "name":
        raise InputError(
            f"Cannot group by {node.text}. Right of the bar goes a column, g:h or g/h; "
            "for crossed groups write (1|g) + (1|h)."
        )
    related = column.value.endswith("__") and column.value not in available
    part = Part(column.value[:-2] if related else column.value, declared, related)
    if part.column not in available:
        raise no_such_column(part.column, available)
    return [(part.label, (part,))]


def random_terms(bar: Node, available: Collection[str], dialect: Dialect) -> Iterator[Bar]:
    left, right = bar.args
    effects = tuple(Algebra(left).terms())
    if not effects or any(is_bar(node) or is_call(node, "offset") for term in effects for node in term):
        raise InputError(f"Cannot use ({bar.text}). Left of the bar goes 1, a predictor, or 0 + a predictor.")
    slopes = [term for term in effects if term]
    if dialect == "phyr" and slopes:
        with_intercept = () in effects and (bar.value == "||" or left.kind == "sum")
        if len(slopes) > 1 or with_intercept:
            raise InputError(
                f"In pglmm each random term has one variance, so ({bar.text}) must be written as separate "
                f"terms, such as (1|{right.text}) + ({slopes[0][0].text}|{right.text})."
            )
    for group, parts in groupings(right, available, dialect):
        if dialect == "lme4":
            for block in [(term,) for term in effects] if bar.value == "||" else [effects]:
                yield Bar(block, group, parts)
        else:
            yield Bar(((), *slopes), group, parts, slope_alone=bool(slopes))


def with_twins(bars: list[Bar]) -> list[Bar]:
    """phyr's rule: a term for related species, sp__, brings the same term for independent ones."""
    complete = []
    for bar in bars:
        if len(bar.parts) == 1 and bar.parts[0].related:
            column = bar.parts[0].column
            twin = Bar(bar.effects, column, (Part(column),), bar.slope_alone)
            complete += [twin] * (twin not in bars)
        complete.append(bar)
    return complete


@lru_cache(maxsize=256)
def read_formula(source: str, names: tuple[str, ...], extra: tuple[str, ...], dialect: Dialect) -> Formula:
    """Read a formula for a table with these column names."""
    available = dict.fromkeys(names)
    written, left, right = Parser(source).sides()
    response = left.args if is_call(left, "cbind") else (left,)
    if is_call(left, "cbind"):
        if len(response) != 2:
            raise InputError(f"{written} must have two columns: cbind(successes, failures).")
        response = tuple(arg.args[0] if arg.kind == "keyword" else arg for arg in response)
    if is_bar(right):
        raise InputError(f"A random term needs its own brackets, as in y ~ x + (1|g); {source!r} has none.")

    spoken_for = {*columns_in(response, available), *extra}
    groups = [inner for node in right.walk() if is_bar(node) for inner in node.args[1].walk()]
    spoken_for |= {node.value.removesuffix("__") for node in groups if node.kind == "name"}
    algebra = Algebra(right, dot=[name for name in names if name not in spoken_for])
    special = {node for node in algebra.order if is_bar(node) or is_call(node, "offset")}
    columns_in((node for node in algebra.order if node not in special), available)  # also those subtracted

    fixed, offsets = [], []
    bars: list[Bar] = []
    for term in algebra.terms():
        if not any(node in special for node in term):
            fixed.append(term)
        elif len(term) > 1:
            raise InputError(
                f"A random term or offset can only be added: see {':'.join(n.text for n in term)}."
            )
        elif is_bar(term[0]):
            bars += random_terms(term[0], available, dialect)
            check_random_terms(len(bars))
        else:
            offsets.append(term[0])
    for node in algebra.order:
        # R adds an offset whatever its sign, and the rules for terms would remove it. Neither subtracts it.
        if is_call(node, "offset") and node not in offsets:
            inner = ", ".join(arg.text for arg in node.args)
            raise InputError(
                f"{node.text} follows a minus, which in a formula removes a term and does not subtract it. "
                f"To subtract it, write + offset(-({inner})); to add it, + {node.text}."
            )
    # The algebra merges repeats, which is right for fixed terms but would hide a slip in random ones.
    added = Counter(node.args[0] for node in right.args if right.kind == "sum" and node.kind == "()")
    for node, count in added.items():
        if is_bar(node) and count > 1:
            raise InputError(f"The random term ({node.text}) is in the formula twice. Remove one.")
    if (left,) in fixed:
        raise InputError(f"{written} is on both sides of the formula. Remove it from the right.")

    terms = fixed + [term for bar in bars for term in bar.effects]
    predictors = tuple(dict.fromkeys(node for term in terms for node in term))
    expressions = (*response, *predictors, *offsets)
    alone = [node for node in predictors if unwrapped(node).kind == "name"]
    computed = (*response, *offsets, *(node for node in predictors if node not in alone))
    used = columns_in(expressions, available) + [part.column for bar in bars for part in bar.parts]
    for name in extra:
        if name not in available:
            raise no_such_column(name, available)
    return Formula(
        written_response=written,
        response=response,
        fixed=tuple(fixed),
        offsets=tuple(offsets),
        bars=tuple(with_twins(bars)),
        predictors=predictors,
        columns=tuple(dict.fromkeys([*used, *extra])),
        alone=frozenset(unwrapped(node).value for node in alone),
        computed=frozenset(name for node in computed for name in measured_in(node)),
    )


def read_submodel(option: str, source: object, main: Formula, names: tuple[str, ...]) -> Formula:
    """Read the one-sided formula that `option` gives for another part of the model."""
    if not isinstance(source, str) or not source.lstrip().startswith("~"):
        raise InputError(
            f'{option}= takes a formula with nothing left of the ~, such as "~ 1" or "~ x"; '
            f"not {shown(source)}."
        )
    parsed = read_formula(f"{main.written_response} {source.strip()}", names, (), "lme4")
    if parsed.bars:
        raise InputError(f"{option}= takes no random terms. Remove them from {source!r}.")
    return parsed
