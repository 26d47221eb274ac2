"""Figures with sliders: live in a notebook, drawn ahead for the site, and a still picture elsewhere."""

from corrteach.sliders.explorer import Explorer, explore
from corrteach.sliders.slider import Slider

__all__ = ["Explorer", "Slider", "explore"]
