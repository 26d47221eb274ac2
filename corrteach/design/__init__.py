"""An R formula and a table become checked matrices and random terms."""

from corrteach.design.build import build_design
from corrteach.design.columns import as_table, with_column
from corrteach.design.design import Design
from corrteach.design.groups import Grouping, RandomTerm
from corrteach.design.matrix import FixedTerm

__all__ = ["Design", "FixedTerm", "Grouping", "RandomTerm", "as_table", "build_design", "with_column"]
