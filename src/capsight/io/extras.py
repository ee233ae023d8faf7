"""Optional packages, with one clear line when they are missing."""

from importlib import import_module
from types import ModuleType

from capsight.errors import CapsightError


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        message = f'{purpose} needs an extra. In the checkout, run: pip install ".[{extra}]"'
        raise CapsightError(message) from error
