"""The rule of the grant `sign`: the user's key signs commits and tags, and nothing else."""

import re
from typing import Literal

MAX_PAYLOAD = 4 << 20

_ID = rb"(?:[0-9a-f]{40}|[0-9a-f]{64})"
_PERSON = rb"[^<>\n]*<[^<>\n]*> -?[0-9]+ [+-][0-9]{4}"
# Further headers, such as `encoding` and `mergetag`. A line with a space in front continues one.
_REST = rb"(?:[a-z][a-z0-9-]* .*\n(?: .*\n)*)*\n"
_COMMIT = rb"tree %s\n(?:parent %s\n)*author %s\ncommitter %s\n" % (_ID, _ID, _PERSON, _PERSON)
_TAG = rb"object %s\ntype (?:commit|tag|tree|blob)\ntag [^\0- ]+\ntagger %s\n" % (_ID, _PERSON)


def kind_of(payload: bytes) -> Literal["commit", "tag"] | None:
    """None for what must not be signed."""
    # git allows no NUL in a message. With one, a message could also be a zip file.
    if len(payload) > MAX_PAYLOAD or b"\0" in payload:
        return None
    if re.match(_COMMIT + _REST, payload):
        return "commit"
    return "tag" if re.match(_TAG + _REST, payload) else None
