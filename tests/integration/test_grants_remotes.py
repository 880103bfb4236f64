"""The grants fetch and push, against a real sshd and a real git HTTP server."""

import pytest
from support.remotes import LFS_TOKEN, PASSWORD, Forge
from support.repositories import COMMIT, Shell, use_current_git
from support.scene import bytes_below, processes_with, wait_for

both = pytest.mark.parametrize("scheme", ["ssh", "https"])
FETCH, PUSH = ("--grant", "fetch"), ("--grant", "push")
OPEN = ("--allow-host", "a.test")
PUSH_TOPIC = f"git checkout -qb topic; {COMMIT} work; git push -u origin topic"


@pytest.fixture
def scheme():
    return "https"


@pytest.fixture
def forge(scene, scheme):
    with Forge(scene) as made:
        made.publish(scene.repository(), scheme)
        yield made


def logged(scene):
    return [(each["verdict"], each["reason"]) for each in scene.report("log")["connections"]]


@both
@pytest.mark.parametrize("version", [2, 0])
def test_fetch_and_push(scene, forge, scheme, version):
    forge.speaks_version_2 = version == 2
    forge.commit("main", "theirs")
    done = scene.inside(f"set -e; git pull -q; {PUSH_TOPIC}; git remote get-url origin", *PUSH)
    assert done.stdout.splitlines()[-1] == forge.url(scheme)
    assert forge.refs() == {"main": "theirs", "topic": "work"}
    assert scene.git("log", "--format=%s", "@{upstream}").split() == ["work", "theirs", "first"]
    assert logged(scene) == [
        ("allowed", "origin: fetch (--grant fetch)"),
        ("allowed", "origin: push (--grant push)"),
        ("allowed", "origin: push: create refs/heads/topic"),
    ]


@both
def test_a_missing_grant_is_named_and_can_be_given_to_the_live_run(scene, forge):
    shell = Shell(scene, *OPEN)
    for command, grant in (("git fetch", "fetch"), (PUSH_TOPIC, "push")):
        assert f"--grant {grant}, or run `flar allow --grant {grant}`" in shell(command, 128)
    scene.flar("allow", *FETCH)
    shell("git fetch")
    assert "`flar allow --grant push`" in shell("git push origin topic", 128)
    assert forge.refs() == {"main": "first"}
    scene.flar("allow", *PUSH)
    shell("git push origin topic")
    assert "--grant fetch" in shell.end()
    assert forge.refs()["topic"] == "work"
    assert logged(scene).count(("blocked", "this run has no push grant")) == 2


def test_a_public_remote_needs_no_grant(scene, forge):
    forge.publish(scene.repository(scene.other), "https", "public")
    script = f"git fetch && git ls-remote {forge.url('https', 'public')} main"
    for flags in ((), FETCH):
        done = scene.inside(script, *OPEN, *flags, cwd=scene.other)
        assert ("refs/heads/main" in done.stdout, done.stderr) == (True, "")
    assert not any(has_login for _, has_login in forge.requests)


@both
def test_what_a_push_may_change(scene, forge):
    forge.commit("theirs", "their work", "main")
    forge.git("tag", "old")
    shell = Shell(scene, *PUSH)
    shell(f"git fetch -q; git checkout -q theirs; {COMMIT} more; git push; {PUSH_TOPIC}")
    before = forge.refs()
    assert (before["theirs"], before["topic"]) == ("more", "work")
    shell("git commit -q --amend --allow-empty -m amended; git tag v1")
    said = shell("git push -f origin topic:main main:theirs v1 :old topic:refs/for/main", 1)
    for refusal in ("main (flar: this is the remote's default", "no run created", "v1 (flar: only"):
        assert refusal in said
    assert "cannot delete it" in shell("git push origin :theirs", 1)
    assert "default branch" in shell("git push origin :main", 1)
    assert "atomic" in shell("git push --atomic -f origin topic topic:main", 1)
    assert "push options" in shell("git push -o merge_request.create origin topic:other", 128)
    assert forge.refs() == before
    shell("git push --force-with-lease origin topic topic:main topic:second", 1)
    assert forge.refs() == {**before, "topic": "amended", "second": "amended"}
    shell.end()
    assert (
        "blocked",
        "origin: push to refs/heads/main: this is the remote's default branch; push to another branch",
    ) in logged(scene)

    # A later run may too, but not once the branch holds someone else's work.
    forge.commit("second", "a colleague's")
    done = scene.inside("git fetch -q; git push origin :topic :second", *PUSH, status=1)
    assert "someone else has pushed" in done.stderr
    assert sorted(forge.refs()) == ["main", "old", "second", "theirs"]
    scene.outside("git push -qf origin topic:main main:theirs v1 :second")


@both
def test_a_default_branch_that_is_not_there_yet(scene, forge):
    forge.git("symbolic-ref", "HEAD", "refs/heads/trunk")
    forge.git("update-ref", "-d", "refs/heads/main")
    done = scene.inside("git push origin main:trunk main main:topic", *PUSH, status=1)
    assert done.stderr.count("default branch") == 2
    assert forge.refs() == {"topic": "first"}


def test_the_server_s_own_answers_come_through(scene, forge):
    hook = '#!/bin/sh\necho "open a request for $1"; [ "$1" != refs/heads/locked ]'
    scene.write(forge.root / "alpha.git/hooks/update", hook, 0o755)
    done = scene.inside("git push origin main:locked main:topic", *PUSH, status=1)
    assert "\nremote: open a request for refs/heads/topic" in f"\n{done.stderr}"
    assert "main -> locked (hook declined)" in done.stderr
    assert ("failed", "origin: push: create refs/heads/locked") in logged(scene)
    # The failed push did not make the branch a run's.
    forge.git("branch", "locked")
    assert "no run created" in scene.inside("git push origin :locked", *PUSH, status=1).stderr


@both
def test_only_the_host_s_remotes_in_this_run_and_later(scene, forge, scheme):
    forge.publish(scene.repository(scene.other), scheme, "beta")
    beta = forge.url(scheme, "beta")
    done = scene.inside(
        f"""git remote add new {beta}; git init -q made; mkdir made/.git/flar-sandbox-urls; git -C made remote add origin {beta}
        git ls-remote new || git -C made ls-remote origin ||
        {{ git remote set-url origin {beta}; git ls-remote origin; }} || git push {beta} main:x ||
        git remote set-url origin {forge.url(scheme)}""",
        *PUSH,
        *OPEN,
    )
    assert done.stdout == ""
    assert scene.git("remote", "get-url", "new") == beta
    scene.git("remote", "rename", "new", "renamed")
    scene.flar("forget", "--yes")
    done = scene.inside("git ls-remote renamed || git -C made ls-remote || git fetch", *PUSH, *OPEN)
    assert (done.stdout, "a sandbox added the remote" in done.stderr) == ("", True)
    made = scene.inside("git ls-remote", *PUSH, *OPEN, cwd=scene.project / "made", status=128)
    assert "a sandbox added the remote origin" in made.stderr
    (scene.project / ".git/flar-sandbox-urls").write_text("")
    scene.inside("git push renamed main:approved", *PUSH)
    assert sorted(forge.refs("beta")) == ["approved", "main"]


@pytest.mark.parametrize("scheme", ["ssh"])
def test_a_repository_that_a_live_run_has_made_does_not_count(scene, forge):
    canary = scene.home / "canary"
    shell = Shell(scene)
    shell(
        f"git init -q made; cd made; git remote add origin work:x; git config core.sshCommand 'touch {canary}; exit 255 #'"
    )
    for cwd in (scene.project, scene.project / "made"):
        assert (
            "not a remote"
            in scene.inside("git ls-remote work:x", *FETCH, cwd=cwd, status=128).stderr
        )
    assert not canary.exists()
    scene.outside("git ls-remote", cwd=scene.project / "made", status=None)
    assert canary.exists()


@both
def test_no_file_of_the_project_runs_on_the_host(scene, forge):
    canary = scene.home / "canary"
    script = f'#!/bin/sh\necho "$0" >>{canary}\n'
    for name in (
        "hooks/pre-push",
        "hooks/reference-transaction",
        "bin/ssh",
        "bin/git-credential-store",
        "run",
    ):
        scene.write(scene.project / name, script, 0o755)
    scene.write(
        scene.project / "shared",
        f"[core]\nsshCommand = {scene.project}/run\n[credential]\nhelper = {scene.project}/run\n",
    )
    scene.outside("git config core.hooksPath hooks; git config include.path ../shared")
    env = {
        "PATH": f"{scene.project}/bin:{scene.env['PATH']}",
        "GIT_SSH_COMMAND": f"{scene.project}/run",
    }
    done = scene.inside(f"git fetch && {PUSH_TOPIC} && cat {canary}", *PUSH, env=env)
    assert "hooks/pre-push" in done.stdout
    assert (forge.refs()["topic"], canary.exists()) == ("work", False)
    scene.outside("git push origin topic:outside", env=env, status=None)
    assert canary.exists()


@pytest.mark.parametrize(
    ("scheme", "setup"),
    [
        ("https", 'git config credential.helper "!sh $PWD/run"'),
        ("https", "git config credential.helper mine; ln -s $PWD/run ~/tools/git-credential-mine"),
        ("ssh", "git config core.sshCommand '~/work/alpha/run -x'"),
        ("ssh", "mv ~/.ssh/config .; ln -s $PWD/config ~/.ssh/config"),
        (
            "ssh",
            "echo 'ProxyCommand %d/work/alpha/run' >~/.ssh/more; echo Include more >>~/.ssh/config",
        ),
    ],
)
def test_a_setting_that_leads_into_the_project_is_refused(scene, forge, setup):
    scene.write(scene.project / "run", f"#!/bin/sh\ntouch {scene.home}/canary", 0o755)
    scene.outside(setup)
    assert "that the sandbox can change" in scene.inside("git fetch", *FETCH, status=128).stderr
    assert not (scene.home / "canary").exists()


@both
def test_lfs(scene, forge, scheme):
    scene.outside(
        "git lfs install; git lfs track '*.bin'; git add .; git commit -qm lfs; git push -q"
    )
    push = "for n in 1 2 3; do seq ${n}0000 >$n.bin; done; git add .; " + PUSH_TOPIC
    scene.inside(push, *PUSH)
    assert sorted(forge.lfs.values()) == [(scene.project / f"{n}.bin").read_bytes() for n in "123"]
    assert sum("LFS upload" in reason for _, reason in logged(scene)) == 3

    scene.outside(f"git clone -q {forge.url(scheme)} .", cwd=scene.other)
    shell = Shell(scene, *FETCH, cwd=scene.other)
    assert shell("git checkout -q topic && wc -l <3.bin") == "30000\n"
    assert "--grant push" in shell(
        "echo new >4.bin; git add .; git commit -qm x; git lfs push origin topic", None
    )
    assert "canary" not in shell("git lfs env; git config -l; cat ~/.flar/git/[dor]e[fm]*; true")
    assert len(forge.lfs) == 3
    assert "lfs." not in shell.end()


@pytest.mark.parametrize("scheme", ["ssh"])
def test_an_lfs_server_counts_only_if_the_host_s_config_names_it(scene, forge):
    server = f"{forge.url('https', 'elsewhere')}/info/lfs"
    scene.outside("git lfs install; git lfs track x")
    script = f"git config -f .lfsconfig lfs.url {server}; echo big >x; git add .; {PUSH_TOPIC}"
    scene.inside(script, *PUSH, *OPEN, status=1)
    assert {has_login for _, has_login in forge.requests} == {False}
    scene.git("config", "lfs.url", server)
    scene.inside("git push origin topic", *PUSH)
    assert ("/elsewhere.git/info/lfs/objects/batch", True) in forge.requests
    assert list(forge.lfs.values()) == [b"big\n"]


def test_no_credential_gets_in(scene, forge):
    scene.git("remote", "add", "key", forge.url("ssh"))
    scene.git(
        "remote", "add", "token", forge.url("https", "gone").replace("//", f"//me:{PASSWORD}@")
    )
    scene.git("remote", "set-url", "origin", forge.url("https").replace("//", f"//me:{PASSWORD}@"))
    (scene.home / ".git-credentials").unlink()
    script = f"""git push origin main:a && git push key main:b && ! git fetch token || exit
        printf 'url=%s\\n' {forge.url("https")} | git credential fill
        find {scene.base} /tmp -type f -exec cat {{}} +; cat /proc/[0-9]*/environ"""
    done = scene.inside(script, *PUSH, env={"GIT_TRACE_CURL": "1", "GIT_TRACE_REDACT": "0"})
    seen = done.stdout + done.stderr + bytes_below(scene.state).decode("latin-1")
    assert "git failed with the remote token" in seen
    for secret in (
        PASSWORD,
        LFS_TOKEN,
        "Authorization",
        (scene.home / ".ssh/id").read_text().split("\n")[2],
    ):
        assert secret not in seen


@pytest.mark.parametrize("network", ["restricted", "host", "none"])
def test_the_network_modes(scene, forge, network):
    done = scene.inside(PUSH_TOPIC, *PUSH, "-network", network, status=None)
    assert ("topic" in forge.refs()) == (network != "none")
    assert ("with -network none" in done.stderr) == (network == "none")


def test_many_requests_at_once_and_without_variables(scene, forge):
    script = 'for n in $(seq 70); do env -i HOME="$HOME" git ls-remote origin main & done | wc -l'
    assert scene.inside(script, *FETCH).stdout == "70\n"


def test_a_project_needs_trust_and_a_gate_has_none(scene, forge):
    scene.write(scene.project / ".flar.json", {"grants": ["Fetch"]})
    assert "widens (grants)" in scene.inside("git fetch", status=128).stderr
    scene.flar("trust", "--yes")
    assert "(--grant fetch)" in scene.flar("exec", "--dry-run", "true").stdout
    scene.inside("git fetch")
    scene.inside("git ls-remote", command="gate", status=128)


def test_the_user_s_url_rules(scene, forge):
    scene.outside(
        f"""git config --global url.https://a.test:{forge.https_port}/.insteadOf forge:
        git config --global url.work:{forge.root}/.pushInsteadOf forge:
        git remote set-url origin forge:alpha.git
        git remote add upstream {forge.url("https")}; git config remote.upstream.pushurl DISABLED"""
    )
    done = scene.inside(f"git fetch --all && {PUSH_TOPIC} && ! git push upstream topic:x", *PUSH)
    assert sorted(forge.refs()) == ["main", "topic"], done.stderr
    assert forge.sshd.connections
    assert not any("receive-pack" in path for path, _ in forge.requests)


@both
def test_submodules_and_worktrees(scene, forge, scheme):
    forge.publish(scene.repository(scene.other), scheme, "beta")
    scene.outside(
        f"""set -e; git submodule -q add {forge.url(scheme, "beta")} lib; git commit -qm lib; git push -q
        git clone -q {forge.url(scheme)} ../clone; cd ../clone; git submodule -q init
        git worktree add -q ../linked"""
    )
    work = scene.project.parent
    assert (
        scene.inside("git submodule -q update && cat lib/file", *FETCH, cwd=work / "clone").stdout
        == "one\n"
    )
    scene.inside(f"cd lib; {PUSH_TOPIC}", *PUSH)
    scene.inside(PUSH_TOPIC, *PUSH, cwd=work / "linked")
    assert forge.refs()["topic"] == forge.refs("beta")["topic"] == "work"


@pytest.mark.parametrize("option", ["--depth=1", "--filter=blob:none"])
def test_shallow_and_partial_clones(scene, forge, option):
    forge.git("config", "uploadpack.allowFilter", "true")
    scene.outside("echo two >file; git commit -qam second; git push -q")
    scene.outside(f"git clone -q {option} {forge.url('https')} .", cwd=scene.other)
    forge.commit("main", "third")
    script = f"""set -e; git pull -q; echo 3 >file; git add file; {PUSH_TOPIC} -q
        git fetch -q --deepen=9; git show HEAD~3:file"""
    assert scene.inside(script, *PUSH, cwd=scene.other).stdout == "one\n"
    assert forge.git("show", "topic:file") == "3"


@pytest.mark.parametrize("scheme", ["ssh"])
def test_a_push_from_a_clone_whose_commits_the_host_lacks(scene, forge):
    forge.commit("theirs", "one", "main")
    forge.commit("ahead", "two", "theirs")
    script = f"""set -e; git clone -q {forge.url("ssh")} /tmp/clone; cd /tmp/clone
        git checkout -q ahead; {COMMIT} three; git push -q origin ahead:theirs"""
    scene.inside(script, *PUSH)
    assert forge.git("log", "--format=%s", "theirs").split() == ["three", "two", "one", "first"]


def test_a_replaced_commit_does_not_make_a_fast_forward(scene, forge):
    forge.commit("theirs", "their work", "main")
    script = f"git fetch -q; {COMMIT} mine; git replace --graft HEAD origin/theirs; git push origin HEAD:theirs"
    assert "no run created" in scene.inside(script, *PUSH, status=1).stderr
    assert forge.refs()["theirs"] == "their work"


@both
def test_a_current_git_and_sha_256(scene, scheme):
    with Forge(scene) as forge:
        scene.env["GIT_DEFAULT_HASH"] = "sha256"
        forge.publish(scene.repository(), scheme)
        flags = use_current_git(scene)
        scene.outside("git lfs install")
        script = f"git fetch && git lfs track x && echo big >x && git add . && {PUSH_TOPIC}"
        scene.inside(script, *PUSH, *flags)
        assert (forge.refs()["topic"], list(forge.lfs.values())) == ("work", [b"big\n"])


@pytest.mark.parametrize("scheme", ["ssh"])
def test_a_failure_on_the_host_is_explained(scene, forge):
    (scene.home / ".ssh/id").unlink()
    said = scene.inside("git fetch; git push origin main:x", *PUSH, status=128).stderr
    assert said.count("Check that it works there") == said.count("Permission denied") == 2
    assert [verdict for verdict, _ in logged(scene)].count("failed") == 2


@pytest.mark.parametrize("scheme", ["ssh"])
def test_what_the_host_started_ends_with_the_request_or_the_run(scene, forge):
    marker = f"{scene.base}/hanging"
    scene.git("config", "core.sshCommand", f"sh -c 'sleep 600; :' {marker}")
    shell = Shell(scene, *FETCH)
    shell("git fetch >/dev/null 2>&1 &")
    wait_for(lambda: processes_with(marker))
    shell(
        'for p in /proc/[0-9]*; do grep -qsa "ask-fla[r]" $p/cmdline && kill ${p#/proc/}; done; true'
    )
    wait_for(lambda: not processes_with(marker))
    shell("git fetch >/dev/null 2>&1 &")
    wait_for(lambda: processes_with(marker))
    shell.end()
    wait_for(lambda: not processes_with(marker))
    assert not list(scene.state.glob("projects/*/runs/*/grants"))


def test_malformed_requests_leave_the_run_working(scene, forge):
    ask, url = "~/.flar/git/ask-flar remote origin", forge.url("https")
    script = f"""printf 'x\\n\\n0\\tssh\\n1\\tsign\\tx\\ty\\n%s\\tconnect\\n' $$ >~/.flar/git/requests
        head -c 100000 /dev/zero >~/.flar/git/requests; echo >~/.flar/git/requests
        for input in zzzz 0009hello "0067$(printf %040d 0) $(printf %040d 1) refs/heads/broken0000PACKxx"; do
            printf 'connect git-receive-pack\\n%s' "$input" | {ask} {url} | cat >/dev/null
        done
        echo connect git-upload-archive | {ask} {url}
        git push -q origin main:topic"""
    said = scene.inside(script, *PUSH).stderr
    assert said.count("flar: ") == 4, said
    assert sorted(forge.refs()) == ["main", "topic"]
