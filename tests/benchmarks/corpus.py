"""Every machine with a known fault."""

import importlib
import pkgutil

from machines.catalogue import VARIANTS
from machines.lease_stages import STAGES
from tests import shapes


def shape_machines():
    for module in pkgutil.iter_modules(shapes.__path__):
        broken = importlib.import_module(f"tests.shapes.{module.name}").Broken
        yield type(module.name, (broken,), {})


def corpus():
    return [*VARIANTS, *STAGES, *shape_machines()]
