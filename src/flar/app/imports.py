"""Keeps imports from costing more time than they must."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager


class Abandoned(BaseException):
    """Not an `Exception`, which a library's optional imports would swallow."""


def unimportable(*names: str) -> AbstractContextManager[None]:
    def check(name: str) -> None:
        if name in names:
            raise ModuleNotFoundError(name, name=name)

    return _before_each_import(check)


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
