"""Mixed and phylogenetic models that refit thousands of data sets at once.

The public names are listed in ``__init__.pyi``. Each is imported on first use, so a script that
fits a model does not wait for the plotting and notebook libraries.
"""

import lazy_loader

from corrteach.surroundings import spell_out_symbols

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

spell_out_symbols()
