"""The course's figures: one style, one palette, and drawings of fits, trees and simulations."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
