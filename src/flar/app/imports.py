"""Keeps a library's optional imports off the launch path."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def unimportable(*names: str) -> Iterator[None]:
    class Refuser:
        def find_spec(self, name: str, *_: object, **__: object) -> None:
            if name in names:
                raise ModuleNotFoundError(name, name=name)

    sys.meta_path.insert(0, refuser := Refuser())
    try:
        yield
    finally:
        sys.meta_path.remove(refuser)
