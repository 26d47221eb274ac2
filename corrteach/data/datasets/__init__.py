"""The course's data. Each function says whether its table is simulated or published, and by whom."""

from corrteach.data.datasets.published import grouse_ticks, mafragh, mammal_files, mammals, mares, offspring
from corrteach.data.datasets.simulated import brains, grouse, leaf_traits, martens, sticklebacks

__all__ = [
    "brains",
    "grouse",
    "grouse_ticks",
    "leaf_traits",
    "mafragh",
    "mammal_files",
    "mammals",
    "mares",
    "martens",
    "offspring",
    "sticklebacks",
]
