"""Phylogenies: reading, changing and simulating them, and the covariance matrices that they stand for."""

from corrteach.trees.covariance import (
    check_distinguishable_tips,
    check_rooted,
    check_tree,
    check_unique_tips,
    distances,
    shared_paths,
    tree_for,
    vcv,
)
from corrteach.trees.evolution import Paths, ancestral_states, simulate_paths, simulate_traits
from corrteach.trees.generators import (
    birth_death_tree,
    from_groups,
    grafen_tree,
    random_tree,
    robinson_foulds,
    shuffle_tips,
    star,
    yule_tree,
)
from corrteach.trees.names import match_tips
from corrteach.trees.tree import Tree, as_tree, check_branch_lengths, is_tree, read_tree, read_trees

__all__ = [
    "Paths",
    "Tree",
    "ancestral_states",
    "as_tree",
    "birth_death_tree",
    "check_branch_lengths",
    "check_distinguishable_tips",
    "check_rooted",
    "check_tree",
    "check_unique_tips",
    "distances",
    "from_groups",
    "grafen_tree",
    "is_tree",
    "match_tips",
    "random_tree",
    "read_tree",
    "read_trees",
    "robinson_foulds",
    "shared_paths",
    "shuffle_tips",
    "simulate_paths",
    "simulate_traits",
    "star",
    "tree_for",
    "vcv",
    "yule_tree",
]
