"""What git inside the sandbox gets: a shell script that asks flar, and the config that names it.

Both are there in every run, so that a failing command can name the grant that it lacks, and so
that a grant can be given later. See docs/adr/0016-git-grants.md.
"""

import os
from collections.abc import Sequence
from typing import NamedTuple

from flar.adapters.linux.safefs import Tree
from flar.domain.gitconfig import Entry, render
from flar.domain.plan import private_folder

REQUESTS = "requests"
DECLINED = 100
"""The status with which flar leaves a request to the program that git would have run anyway."""
INPUT, REPLIES, OUTPUT = 3, 4, 5
"""The descriptors of a process that asks."""
KEY_PLACEHOLDER = "key-on-the-host"

# `ask` writes one line to flar's FIFO: its process id and its arguments. flar opens that process's
# pipes through /proc, and sends back lines for stderr (e), for git's stderr (g) and a status (x).
_SCRIPT = r"""#!/bin/sh
# git runs this for ssh, https and signing. It asks flar, which holds the credentials.
ask() {
    # In a nested sandbox, a process id would mean nothing to flar.
    read -r first </proc/1/stat && [ -p "${0%/*}/requests" ] || return 100
    case $first in *" @STARTED@ "*) ;; *) return 100 ;; esac
    { : | {
        exec 4<>/proc/self/fd/0
        read -r pid rest </proc/self/stat
        IFS='	'
        printf '%s\t%s\n' "$pid" "$*" >"${0%/*}/requests"
        while IFS= read -r line <&4; do
            case $line in
                e*) printf '%s\n' "${line#e}" >&2 ;;
                g*) tell_git "${line#g}" ;;
                x*) exit "${line#x}" ;;
            esac
        done
    } } 3<&0 5>&1
}
# Older versions of git drop what gpg says. Only in a pipe, a terminal or a file that is appended
# to can a second writer add a line.
tell_git() {
    printf '%s\n' "$1" >&2
    { read -r rest && read -r rest flags; } <"/proc/$PPID/fdinfo/2" || return
    if [ ! -f "/proc/$PPID/fd/2" ] || [ $((flags & 02000)) != 0 ]; then
        { printf '%s\n' "$1" >>"/proc/$PPID/fd/2"; } 2>/dev/null
    fi
}
# Ends the script, unless flar declines.
offer() {
    ask "$@"
    status=$?
    [ $status = 100 ] || exit $status
}
# What a setting would be without this script.
own() {
    git config --get "$1" '!/\.flar/git/ask-flar'
}

case $1 in
ssh)
    shift
    [ "$1" != -G ] || exit 0
    offer ssh "$@"
    if command=$(own core.sshCommand); then
        /bin/sh -c "$command \"\$@\"" "$command" "$@"
    else
        "${GIT_SSH:-ssh}" "$@"
    fi
    failure=$?
    case $failure in 127 | 255) ask ssh-failed "$@" ;; esac
    exit $failure
    ;;
remote)
    ask is-remote "$3"
    case $?:$3 in 100:http://* | 100:https://*) exec git remote-http "$2" "$3" ;; esac
    while read -r command service; do
        case $command in
            capabilities) printf 'connect\n\n' ;;
            connect) ask connect "$3" "$service"; exit ;;
            *) exit ;;
        esac
    done
    ;;
credential)
    [ "$2" = get ] || exit 0
    while IFS== read -r name value; do
        case $name in protocol) protocol=$value ;; host) host=$value ;; esac
    done
    ask needs-password "$protocol://$host/"
    exit 0
    ;;
-Y)
    "$(own gpg.ssh.program || echo ssh-keygen)" "$@" && exit
    failure=$?
    [ "$2" != sign ] || ask sign-failed ssh
    exit $failure
    ;;
*)
    [ "$2" != -bsau ] || offer sign "$3" "$(git rev-parse --path-format=absolute --git-common-dir)"
    "$(own gpg.openpgp.program || own gpg.program || echo gpg)" "$@" && exit
    failure=$?
    [ "$2" != -bsau ] || ask sign-failed gpg
    exit $failure
    ;;
esac
"""


def folder_in(home: str) -> str:
    return f"{private_folder(home)}/git"


def defaults_in(home: str) -> str:
    """Included by the sandbox's ~/.gitconfig, so a repository's own settings win."""
    return f"{folder_in(home)}/defaults"


def overrides_in(home: str) -> str:
    """Included through the environment, so it wins over a repository's own settings."""
    return f"{folder_in(home)}/overrides"


class Additions(NamedTuple):
    """What the grants of a run add to git's config inside."""

    defaults: Sequence[Entry] = ()
    overrides: Sequence[Entry] = ()
    files: Sequence[tuple[str, bytes]] = ()
    """Each with its name in the folder."""


def install(root: Tree, home: str) -> int:
    """Writes the script, and returns flar's end of the FIFO."""
    started = root.peek("proc/1/stat", 4096).rpartition(b")")[2].split()[19]
    with root.sub(folder_in(home), create=True) as folder:
        folder.write("ask-flar", _SCRIPT.encode().replace(b"@STARTED@", started), 0o700)
        os.mkfifo(REQUESTS, 0o600, dir_fd=folder.fd)
        return os.open(REQUESTS, os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=folder.fd)


def configure(root: Tree, home: str, additions: Additions) -> None:
    script = f"{folder_in(home)}/ask-flar"
    command = "'" + script.replace("'", r"'\''") + "'"
    overrides = [
        ("core.sshcommand", f"{command} ssh"),
        ("alias.remote-flar", f"!{command} remote"),
        ("gpg.program", script),
        ("gpg.ssh.program", script),
        *additions.overrides,
    ]
    # The overrides are among the defaults too, since some agents clear their commands' variables.
    defaults = [("credential.helper", f"!{command} credential"), *additions.defaults, *overrides]
    files = [*additions.files, ("defaults", render(defaults)), ("overrides", render(overrides))]
    with root.sub(folder_in(home), create=True) as folder:
        for name, content in files:
            folder.write(name, content)
