"""`flar --completion SHELL`."""

import re
from collections.abc import Iterator

from flar.app.cli import Request
from flar.app.flags import COMMANDS, EVERYWHERE, FLAGS
from flar.domain.errors import UsageError
from flar.domain.policy import CHOICES, GRANTS
from flar.domain.ports import Profiles

_BASH = """\
_flar() {{
    local word=${{COMP_WORDS[COMP_CWORD]}} before=${{COMP_WORDS[COMP_CWORD-1]}} choices=
    [[ " ${{COMP_WORDS[*]:0:COMP_CWORD}} " == *" -- "* ]] && return
    case $before in
{values}
        *) case ${{COMP_WORDS[1]}} in
{flags}
           esac
           [[ $word == -* ]] || choices=
           [[ $word != -* && $COMP_CWORD == 1 ]] && choices='{commands}';;
    esac
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}}
complete -o default -F _flar flar"""
_ZSH = """\
#compdef flar
_flar() {{
    local choices
    (( ${{words[(i)--]}} < CURRENT )) && {{ _files; return }}
    case $words[CURRENT-1] in
{values}
        *) case $words[2] in
{flags}
           esac
           [[ $PREFIX == -* ]] || choices=
           [[ $PREFIX != -* && $CURRENT == 2 ]] && choices='{commands}';;
    esac
    compadd -- ${{=choices}} || _files
}}
if [[ $funcstack[1] == _flar ]]; then _flar "$@"; else compdef _flar flar; fi"""


class Completion:
    def __init__(self, profiles: Profiles) -> None:
        agents = [name for name in profiles.all if re.fullmatch(r"[\w.-]+", name)]
        known = {"agent": agents, "completion": ("bash", "zsh", "fish"), "grants": GRANTS}
        known |= CHOICES
        self._choices = {key: " ".join(words) for key, words in known.items()}

    def __call__(self, request: Request) -> int:
        (shell,) = request.arguments
        if shell not in ("bash", "zsh", "fish"):
            raise UsageError(f"there is no completion for {shell!r}. Choose bash, zsh or fish.")
        print("\n".join(self._fish()) if shell == "fish" else self._cases(shell))
        return 0

    def _cases(self, shell: str) -> str:
        values = [
            f"        {'|'.join(flag.spellings)}) choices='{self._choices.get(key, '')}';;"
            for key, flag in FLAGS.items()
            if flag.value
        ]
        flags = []
        for name, command in reversed(COMMANDS.items()):
            words = (word for key in (*command.flags, *EVERYWHERE) for word in FLAGS[key].spellings)
            flags.append(f"{'':15}{'*' if name == 'run' else name}) choices='{' '.join(words)}';;")
        return (_BASH if shell == "bash" else _ZSH).format(
            values="\n".join(values), flags="\n".join(flags), commands=" ".join(COMMANDS)
        )

    def _fish(self) -> Iterator[str]:
        for name, command in COMMANDS.items():
            first = "test (count (commandline -opc)) = 1"
            yield f"complete -c flar -n '{first}' -a {name} -d \"{command.help}\""
        for key, flag in FLAGS.items():
            takers = [name for name, each in COMMANDS.items() if key in (*each.flags, *EVERYWHERE)]
            others = [name for name in COMMANDS if name not in takers]
            test = (
                "not __fish_seen_subcommand_from"
                if "run" in takers
                else "__fish_seen_subcommand_from"
            )
            names = " ".join(others if "run" in takers else takers)
            line = f"complete -c flar -n '{test} {names}' -d \"{flag.help}\""
            for word in flag.spellings:
                line += f" -l {word[2:]}" if word[1] == "-" else f" -o {word[1:]}"
            takes = f" -x -a '{self._choices.get(key, '')}'" if flag.value else ""
            yield line + (" -r" if flag.value == "PATH" else takes)
