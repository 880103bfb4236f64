import pytest
from dependency_injector.providers import Factory, Provider

from flar.app.container import Container


@pytest.mark.parametrize("name", Container.providers)
def test_every_provider_builds(name, monkeypatch, tmp_path):
    """mypy cannot check a provider's arguments, so they are compared with the annotations here."""
    monkeypatch.setenv("HOME", str(tmp_path))
    provider = getattr(Container(), name)
    assert provider() is not None
    built = type(provider())
    annotations = getattr(built.__init__, "__annotations__", {})
    wanted = [kind for key, kind in annotations.items() if key != "return"]
    given = [arg() if isinstance(arg, Provider) else arg for arg in getattr(provider, "args", ())]
    given = given[1:] if isinstance(provider, Factory) else given  # That is the command's name.
    for kind, value in zip(wanted, given, strict=False):
        if getattr(kind, "_is_protocol", False):
            assert all(hasattr(value, member) for member in vars(kind) if member[0] != "_"), kind
        elif isinstance(kind, type):
            assert isinstance(value, kind)
