"""Tables in, what is worked out from them before a model, and the data sets that come with the course."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["datasets"])
