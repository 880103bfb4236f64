"""Keeps imports from costing more time than they must."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

_UNUSED = {
    "asyncio": ("Future", "ensure_future", "gather"),
    "configparser": ("ConfigParser",),
    "pkgutil": ("walk_packages",),
    **dict.fromkeys(("traceback", "tokenize", "locale", "importlib.metadata"), ()),
}


class Abandoned(BaseException):
    """Not an `Exception`, which a library's optional imports would swallow."""


def lean() -> AbstractContextManager[object]:
    """Without what libraries import for features that flar does not use."""
    stack = ExitStack()
    # Without OpenSSL, hashlib takes Python's own SHA-256.
    stack.enter_context(_unimportable("pydantic", "pydantic_settings", "yaml", "_hashlib"))
    stack.enter_context(_postponed(_UNUSED))
    return stack


def _unimportable(*names: str) -> AbstractContextManager[None]:
    def check(name: str) -> None:
        if name in names:
            raise ModuleNotFoundError(name, name=name)

    return _before_each_import(check)


@contextmanager
def _postponed(modules: Mapping[str, Iterable[str]]) -> Iterator[None]:
    """What imports one of these modules now gets a stand-in, which loads it on first use.

    Each is given with the callables that are taken from it by name.
    """
    missing = {name: functions for name, functions in modules.items() if name not in sys.modules}
    sys.modules.update({name: _stand_in(name, functions) for name, functions in missing.items()})
    try:
        yield
    finally:
        for name in missing:
            _withdraw(name)


def _stand_in(name: str, functions: Iterable[str]) -> ModuleType:
    def real(attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        _withdraw(name)
        return getattr(import_module(name), attribute)

    def forwarding(function: str) -> Callable[..., Any]:
        return lambda *arguments, **options: real(function)(*arguments, **options)

    module = ModuleType(name)
    vars(module).update({each: forwarding(each) for each in functions}, __getattr__=real)
    return module


def _withdraw(name: str) -> None:
    if name in sys.modules and sys.modules[name].__spec__ is None:
        del sys.modules[name]


def abandoned_if(is_pointless: Callable[[], bool]) -> AbstractContextManager[None]:
    """Raises Abandoned in the middle of a long import."""

    def check(_: str) -> None:
        if is_pointless():
            raise Abandoned

    return _before_each_import(check)


@contextmanager
def _before_each_import(check: Callable[[str], None]) -> Iterator[None]:
    class Finder:
        def find_spec(self, name: str, *_: object, **__: object) -> None:
            check(name)

    sys.meta_path.insert(0, finder := Finder())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
