"""Keeps two libraries from importing, on every launch, what flar does not use them with.

dependency-injector and SQLAlchemy import asyncio, and the former pydantic and yaml if they are
installed. Together that takes as long as the rest of a launch.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

_OPTIONAL = ("pydantic", "pydantic_settings", "yaml")
_TAKEN_FROM_ASYNCIO = ("Future", "ensure_future", "gather")


@contextmanager
def without_unused_extras() -> Iterator[None]:
    """The optional ones appear to be missing. asyncio is loaded at its first use."""
    sys.meta_path.insert(0, finder := _Refusing())
    stand_in = sys.modules.setdefault("asyncio", _lazy_asyncio())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        if stand_in.__spec__ is None and sys.modules.get("asyncio") is stand_in:
            del sys.modules["asyncio"]


class _Refusing:
    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name in _OPTIONAL:
            raise ModuleNotFoundError(name, name=name)


def _lazy_asyncio() -> ModuleType:
    def real(attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        if sys.modules.get("asyncio") is module:
            del sys.modules["asyncio"]
        return getattr(import_module("asyncio"), attribute)

    def forwarding(function: str) -> Callable[..., Any]:
        return lambda *arguments, **options: real(function)(*arguments, **options)

    module = ModuleType("asyncio")
    vars(module).update({name: forwarding(name) for name in _TAKEN_FROM_ASYNCIO}, __getattr__=real)
    return module
