"""The paths in the stores of a project that was moved."""

import pytest

from flar.domain.moves import Move, Renamer
from flar.domain.policy import Settings
from flar.domain.workspace import Workspace

MOVE = Move("/h/old", Workspace.at("/h/né w"))


@pytest.mark.parametrize(
    ("line", "is_yaml", "renamed"),
    [
        ('{"cwd": "/h/old"}', False, '{"cwd": "/h/né w"}'),
        ('{"uri": "file:///h/old"}', False, '{"uri": "file:///h/n%C3%A9%20w"}'),
        ('{"cwd": "/h/old/sub"}', False, '{"cwd": "/h/né w/sub"}'),
        ('{"cwd": "/h/older", "text": "see /h/old"}', False, None),
        ("cwd: /h/old\n", True, 'cwd: "/h/né w"\n'),
    ],
)
def test_only_a_whole_value_is_renamed(line, is_yaml, renamed):
    used = Workspace.at("/h/old")._replace(start="/h/old/sub", spelled="/h/old/sub")
    assert Renamer(MOVE.names([used])).line(line.encode(), is_yaml).decode() == (renamed or line)


def test_restrictions_in_the_project_move_with_it():
    moved = MOVE.settings(Settings(ro=("/h/old/a", "/h/older"), hide=("/h/old/*.pem",)))
    assert (moved.ro, moved.hide) == (("/h/né w/a", "/h/older"), ("/h/né w/*.pem",))
