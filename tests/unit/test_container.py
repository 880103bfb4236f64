import inspect

import pytest
from dependency_injector.providers import Provider, Singleton

from flar.app.container import Container
from flar.app.flags import COMMANDS


@pytest.fixture
def container(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    return Container(may_cache=False)


@pytest.mark.parametrize("name", [*COMMANDS, "completion"])
def test_every_command_builds(container, name):
    assert callable(container.command(name))


def test_every_providers_arguments_fit_its_annotations(container):
    """mypy cannot check them."""
    groups = (container, container.planning, container.planning.serving)
    tops = [each for group in groups for each in vars(group).values() if isinstance(each, Provider)]
    providers = {each for top in tops for each in (top, *top.traverse())}
    singletons = [each for each in providers if isinstance(each, Singleton)]
    assert len(singletons) > 25
    for provider in singletons:
        assert provider() is not None
        given = [arg() if isinstance(arg, Provider) else arg for arg in provider.args]
        parameters = inspect.signature(provider.provides).parameters.values()
        for parameter, value in zip(parameters, given, strict=False):
            kind = getattr(parameter.annotation, "__origin__", parameter.annotation)
            if getattr(kind, "_is_protocol", False):
                members = (member for member in vars(kind) if member[0] != "_")
                assert all(hasattr(value, member) for member in members), (provider, kind)
            elif isinstance(kind, type):
                assert isinstance(value, kind), (provider, kind)
