"""The lowerings of ATen's ops, one family to a file. Importing this fills the table."""

import pkgutil
from importlib import import_module

for _family in pkgutil.iter_modules(__path__):
    import_module(f".{_family.name}", __name__)
