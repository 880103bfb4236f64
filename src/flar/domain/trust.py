"""Layers the user's config, a project's `.flar.json` and the flags. Says what needs approval."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from flar.domain import policy
from flar.domain.policy import Settings


class ProjectState(NamedTuple):
    """What flar remembers of one folder's `.flar.json`."""

    approval: bytes | None = None
    """The widening that the user has approved, in canonical form."""
    held: Settings = Settings()
    """Restrictions that left the file while a sandbox could write it."""
    in_use: Settings = Settings()
    """The restrictions of runs that are live or unfinished."""


class Agents(NamedTuple):
    nesting: Collection[str]
    """Those whose own sandbox, which `ask` keeps on, needs nested user namespaces."""
    detect: Callable[[], str | None]
    """The one that runs if none is named."""


class ProjectConfigDiff(NamedTuple):
    """A project's `.flar.json`, compared with the user's own config."""

    user: Settings
    tight: Settings
    wide: Settings
    removed: Settings
    """Restrictions that left the file. They apply until the user approves their removal."""
    in_use: Settings
    """Restrictions that left the file, but that a live or unfinished run has. They apply."""
    is_approved: bool

    def describe(self) -> list[str]:
        """What an approval would allow."""
        return lines(self.wide) + [f"no longer {line}" for line in lines(self.removed)]

    @property
    def keys(self) -> list[str]:
        return list({**self.wide.explicit, **self.removed.explicit})

    def beside(self, flags: Settings) -> "ProjectConfigDiff":
        """Less what the flags decide anyway."""
        return self._replace(
            wide=policy.not_overridden(self.wide, flags),
            removed=policy.not_overridden(self.removed, flags),
            in_use=policy.not_overridden(self.in_use, flags),
        )


class Layered(NamedTuple):
    policy: Settings
    restrictions: Settings
    """The part that comes from the project's file, or once did."""


def lines(settings: Settings) -> list[str]:
    return [
        f"{key}: {str(item).lower() if isinstance(item, bool) else item}"
        for key, value in settings.explicit.items()
        for item in (value if isinstance(value, tuple) else [value])
    ]


def compare(
    root: str,
    user: Settings,
    project: Settings,
    state: ProjectState,
    agent: str | None,
    agents: Agents,
) -> ProjectConfigDiff:
    """`agent` is the one that a flag names."""
    user = policy.DEFAULTS.overridden_by(user)
    default = user.agent or (agents.detect() if project.explicit else None)
    tight, wide = policy.split(project, user._replace(agent=default), root)
    needs_nesting = tight.ask and (agent or project.agent or default) in agents.nesting
    if needs_nesting and not user.userns and project.userns is not False:
        wide = wide._replace(userns=True)
    in_use = policy.removed_restrictions(state.in_use, tight)
    removed = policy.removed_restrictions(state.held, policy.tightest(tight, in_use))
    is_known = not wide.explicit or state.approval == wide.canonical()
    return ProjectConfigDiff(user, tight, wide, removed, in_use, is_known and not removed.explicit)


def layer(diff: ProjectConfigDiff, flags: Settings, is_gate: bool, agents: Agents) -> Layered:
    restrictions = policy.tightest(diff.tight, diff.in_use)
    if not diff.is_approved:
        restrictions = policy.tightest(restrictions, diff.removed)
    layered = diff.user.overridden_by(diff.wide if diff.is_approved else Settings())
    layered = policy.tightest(layered, restrictions)
    if is_gate:
        layered = layered._replace(
            network="none", allow_ports=(), publish=(), rw=(), secrets=(), grants=(), devices=()
        )
    layered = layered.overridden_by(flags)
    # Asked for by the user, and not by the project, `ask` brings the nesting with it.
    user_asks = flags.ask if flags.ask is not None else diff.user.ask and layered.ask
    may_nest = not is_gate and False not in (flags.userns, restrictions.userns)
    if user_asks and may_nest and (layered.agent or agents.detect()) in agents.nesting:
        layered = layered._replace(userns=True)
    return Layered(layered, restrictions)


def within_repository(subfolder: Layered, top: Layered, flags: Settings, root: str) -> Settings:
    """With --repo the top's policy applies, tightened by the file of the starting folder."""
    tight = policy.split(subfolder.restrictions, top.policy, root)[0]
    return top.policy.overridden_by(tight).overridden_by(flags)


def still_held(held: Settings, had: Settings, now: Settings) -> Settings:
    """After a run that `had` these restrictions, given what the file says `now`."""
    return policy.removed_restrictions(policy.tightest(held, had), now)


def for_a_gate(layered: Settings, flags: Settings, logins: Collection[str]) -> Settings:
    """Without the agents' keys that a config file passes. A flag can still pass one."""
    kept = (e for e in layered.env if e in flags.env or e.partition("=")[0] not in logins)
    return layered._replace(env=tuple(kept))
