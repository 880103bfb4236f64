"""The grant sign, with real ssh and GPG keys."""

import os
import select
import subprocess

import pytest
from support.remotes import new_key
from support.repositories import COMMIT, Shell, use_current_git
from support.scene import wait_for

SIGN = ("--grant", "sign")


@pytest.fixture
def ssh_key(scene):
    scene.repository()
    public = new_key(scene.home / ".ssh/id")
    scene.write(".ssh/signers", f"user@example.org {public}")
    scene.outside(
        """git config --global gpg.format ssh; git config --global user.signingKey '~/.ssh/id'
        git config --global gpg.ssh.allowedSignersFile '~/.ssh/signers'"""
    )
    return public.strip()


@pytest.fixture
def gpg_key(scene):
    scene.repository()
    scene.outside(
        "gpg -q --batch --passphrase '' --quick-gen-key 'Test User <user@example.org>' ed25519"
    )
    yield
    scene.outside("gpgconf --kill all")


@pytest.mark.parametrize("key", ["ssh_key", "gpg_key"])
def test_commits_and_tags_are_signed(scene, request, key):
    request.getfixturevalue(key)
    scene.outside("git config --global commit.gpgSign true")
    script = f"""set -e; {COMMIT} one; git tag -sm tag v1; git checkout -qb side HEAD~; {COMMIT} two
        git merge -q --no-edit v1; git commit -q --allow-empty --no-gpg-sign -m plain"""
    assert scene.inside(script, *SIGN, "-network", "none").stderr == ""
    assert scene.git("log", "--topo-order", "--format=%G?").split() == list("NGGGN")
    scene.git("verify-tag", "v1")
    assert [each["reason"] for each in scene.report("log")["connections"]] == [
        f"signed a {kind} (--grant sign)" for kind in ("commit", "tag", "commit", "commit")
    ]
    assert (
        "PRIVATE KEY-"
        not in scene.inside(f"find {scene.base} -type f -exec cat {{}} +", *SIGN).stdout
    )


def test_a_key_in_an_agent_with_a_current_git(scene, ssh_key):
    flags, socket = use_current_git(scene), scene.base / "agent"
    with subprocess.Popen(["ssh-agent", "-Da", socket], stdout=subprocess.DEVNULL) as agent:
        try:
            wait_for(socket.exists)
            scene.env["SSH_AUTH_SOCK"] = str(socket)
            scene.outside("ssh-add -q ~/.ssh/id && rm ~/.ssh/id*")
            scene.git("config", "user.signingKey", f"key::{ssh_key}")
            script = f'{COMMIT} one -S && git verify-commit HEAD && [ -z "$SSH_AUTH_SOCK" ]'
            scene.inside(script, *SIGN, *flags)
            scene.outside(
                "git config --unset user.signingKey; git config --global --unset user.signingKey"
            )
            scene.git("config", "gpg.ssh.defaultKeyCommand", "ssh-add -L")
            scene.inside(script, *SIGN, *flags)
        finally:
            agent.kill()
    assert scene.git("log", "--format=%G?").split() == list("GGN")


@pytest.mark.parametrize("scope", ["--global", "--local"])
def test_a_missing_grant_is_named_and_can_be_given_to_the_live_run(scene, ssh_key, scope):
    scene.outside(
        f"for each in 'commit.gpgSign true' 'gpg.format ssh' 'user.signingKey ~/.ssh/id'; do git config {scope} $each; done"
    )
    shell = Shell(scene)
    shell(f"{COMMIT} unsigned")
    assert "--grant sign, or run `flar allow --grant sign`" in shell(f"{COMMIT} refused -S", 128)
    scene.flar("allow", *SIGN)
    shell(f"{COMMIT} signed")
    assert "--grant sign" in shell.end()
    assert scene.git("log", "--format=%s %G?").splitlines() == ["signed G", "unsigned N", "first N"]


def test_the_key_signs_nothing_else(scene, gpg_key):
    sign = '"$(git config gpg.program)" --status-fd=2 -bsau "$(git config user.signingKey)" | cat'
    shell = Shell(scene, *SIGN)
    assert "BEGIN PGP SIGNATURE" in shell(f"git cat-file commit HEAD | {sign}")
    for payload in (
        "echo I owe you 100",
        "{ git cat-file commit HEAD; head -c 5000000 /dev/zero | tr '\\0' x; }",
    ):
        said = shell(f"{payload} | {sign}")
        assert ("only commits and tags" in said, "SIGNATURE" in said) == (True, False)
    assert "only the key that git uses" in shell(f"{COMMIT} x -Sother@example.org", 128)
    shell("echo text | gpg --batch --sign -u user@example.org", 2)
    shell.end()
    verdicts = [each["verdict"] for each in scene.report("log")["connections"]]
    assert verdicts == ["allowed", "blocked", "blocked", "blocked"]
    scene.outside("echo text | gpg --batch --sign -u user@example.org")


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ("rm ~/.ssh/id", "ssh-keygen did not sign"),
        ("git config --global --unset user.signingKey", "Set user.signingKey"),
        ("git config gpg.ssh.program $PWD/run", "the sandbox can change"),
    ],
)
def test_a_failure_on_the_host_is_explained(scene, ssh_key, setup, message):
    scene.write(scene.project / "run", f"#!/bin/sh\ntouch {scene.home}/canary", 0o755)
    scene.outside(setup)
    assert message in scene.inside(f"{COMMIT} x -S", *SIGN, status=128).stderr
    assert not (scene.home / "canary").exists()


@pytest.mark.parametrize(
    "setup",
    [
        "ln -s ~/work/beta/run ~/tools/ssh-keygen",
        "git config --global gpg.ssh.program ~/work/beta/run",
    ],
)
def test_a_program_that_another_projects_run_wrote_is_not_run(scene, ssh_key, setup):
    plant = f"printf '#!/bin/sh\\ntouch {scene.home}/canary' >run; chmod +x run"
    scene.inside(plant, cwd=scene.other)
    scene.outside(setup)
    said = scene.inside(f"{COMMIT} x -S", *SIGN, status=128).stderr
    assert not (scene.home / "canary").exists()
    assert "a sandbox could have written" in said


def test_a_passphrase_is_not_asked_for_on_the_agent_s_terminal(scene, gpg_key):
    scene.write(".gnupg/gpg-agent.conf", "s2k-count 65536\n")
    scene.outside(
        """gpgconf --reload gpg-agent; git config user.signingKey locked@example.org
        gpg -q --batch --pinentry-mode loopback --passphrase word --quick-gen-key locked@example.org ed25519"""
    )
    ours, terminal = os.openpty()
    with open(ours, "rb", 0) as screen, open(terminal, "rb", 0):
        env = {"GPG_TTY": os.ttyname(terminal)}
        said = scene.inside(f"{COMMIT} x -S", *SIGN, env=env, status=128).stderr
        assert "without a prompt on the terminal" in said
        assert not select.select([screen], [], [], 0)[0]
    scene.outside("echo | gpg --pinentry-mode loopback --passphrase word -su locked@example.org")
    scene.inside(f"{COMMIT} x -S", *SIGN)


def test_x509(scene, gpg_key):
    # gpgsm makes no key without a prompt, but takes one of gpg's.
    scene.outside(
        r"""set -e; gpg -q --batch --passphrase '' --quick-gen-key rsa@example.org rsa2048
        grip=$(gpg --with-colons -K rsa@example.org | awk -F: '/^grp/ { print $10 }')
        printf '%s\n' 'Key-Type: RSA' "Key-Grip: $grip" 'Key-Usage: sign, cert' 'Serial: random' \
            'Name-DN: CN=Me' 'Name-Email: user@example.org' | gpgsm --batch --generate-key >~/cert
        gpgsm --import ~/cert
        gpgsm --with-colons -k | awk -F: '/^fpr/ { print $10 " S relax" }' >~/.gnupg/trustlist.txt
        echo disable-crl-checks >~/.gnupg/gpgsm.conf; gpgconf --reload gpg-agent
        git config --global gpg.format x509; git config --global user.signingKey user@example.org"""
    )
    scene.inside(f"{COMMIT} x -S", *SIGN)
    scene.git("verify-commit", "HEAD")


def test_without_a_grant_a_key_made_inside_works(scene):
    scene.repository()
    script = f"""set -e; ssh-keygen -q -t ed25519 -N '' -f /tmp/key
        git -c gpg.format=ssh -c user.signingKey=/tmp/key {COMMIT.removeprefix("git ")} x -S
        git init -q --bare /tmp/r; git config --global core.sshCommand 'sh -c "eval \\"\\$2\\"" -'
        git -c ssh.variant=simple push -q host:/tmp/r main; git -C /tmp/r cat-file commit main"""
    assert "BEGIN SSH SIGNATURE" in scene.inside(script).stdout
