"""Agent detection, config files, and the messages for what goes wrong."""

import json
import shutil

import pytest
from support.scene import FLAR

CONFIG = ".config/flar/config.json"


def assert_refused(scene, arguments, status, *words, **options):
    scene.stand_in("claude", "touch started")
    done = scene.flar(*arguments, status=status, **options)
    assert done.stdout == ""
    assert len(done.stderr.splitlines()) == 1
    assert all(word in done.stderr for word in words), done.stderr
    assert not (scene.project / "started").exists()


def test_missing_bwrap(scene):
    assert_refused(scene, [], 125, "bwrap", "Install bubblewrap", env={"PATH": str(scene.bin)})


def test_forbidden_user_namespaces(scene):
    scene.stand_in("claude", "touch started")
    forbid = f"echo 0 > /proc/sys/user/max_user_namespaces; exec {FLAR}"
    done = scene.run("unshare", "-Ur", "sh", "-c", forbid, status=125)
    assert "may not create user namespaces" in done.stderr
    assert "bwrap-userns-restrict" in done.stderr
    assert not (scene.project / "started").exists()


def test_missing_agent(scene):
    scene.env["PATH"] = f"{scene.bin}:{scene.base}/bwrap"
    assert "no agent is on PATH" in scene.flar(status=127).stderr
    assert_refused(scene, ["-m", "codex"], 127, "npm install -g @openai/codex")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-allow-port", "70000"], ["70000", "1 to 65535"]),
        (["-allow-port=http"], ["'http'", "1 to 65535"]),
        (["-network", "open"], ["'open'", "isolated"]),
        (["-m", "gpt"], ["'gpt'", "codex"]),
        (["--allow-host", "localhost:80"], ["-allow-port"]),
        (["./missing"], ["not a folder"]),
        ([".", "-network", "none"], ["must come before"]),
        (["--ro", "~/missing"], ["missing", "does not exist"]),
        (["--hide", ".evn"], [".evn", "does not exist"]),
    ],
)
def test_bad_flags(scene, arguments, words):
    assert_refused(scene, arguments, 2, *words)


@pytest.mark.parametrize("path", [CONFIG, "work/alpha/.flar.json"])
@pytest.mark.parametrize(
    ("content", "word"),
    [
        ('{\n"ask": true,\n}', "line"),
        ('{"netwrok": "none"}', "unknown key 'netwrok'"),
        ('{"allow_ports": ["http"]}', "allow_ports.0"),
        ('{"allow_ports": [0]}', "1 to 65535"),
        ('{"ask": true, "ASK": false}', "twice"),
        ("[]", "one JSON object"),
        ("[" * 100_000, "nested"),
        (" " * 300_000, "larger than"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_config(scene, path, content, word):
    assert_refused(scene, [], 2, str(scene.write(path, content)), word)


def test_a_fifo_or_an_outward_link_as_project_config_is_refused(scene):
    scene.outside("mkfifo .flar.json")
    assert_refused(scene, [], 2, "not a regular file")
    scene.outside(f"ln -sf {scene.write('secret', 'canary')} .flar.json")
    assert_refused(scene, [], 2, "link out of the project")


@pytest.mark.parametrize("link", [CONFIG, ".config/flar"])
def test_a_config_behind_a_dangling_link_is_not_taken_for_none(scene, link):
    scene.folder((scene.home / link).parent)
    (scene.home / link).symlink_to(scene.home / "dotfiles/gone")
    assert_refused(scene, [], 2, link, "leads nowhere")


def test_a_broken_config_in_a_subfolder_does_not_hide_the_repositorys_run(scene):
    below = scene.folder(scene.repository() / "below")
    scene.write(CONFIG, {"repo": True})
    scene.inside("echo broken > .flar.json", cwd=below)
    assert "add --repo" in scene.flar("diff", cwd=below, status=None).stderr
    assert "below/.flar.json" in scene.flar("diff", "--repo", cwd=below).stdout


@pytest.mark.parametrize("command", ["ps", "status"])
def test_a_newer_store_is_named_and_hides_no_other_project(scene, command):
    for project in (scene.project, scene.other):
        scene.inside("true", "-m", "claude", cwd=project)
    (store,) = scene.state.glob("projects/alpha-*")
    for each in (store, scene.state / "claude" / store.name):
        (each / "format").write_text("99")
    done = scene.flar(command, "--all", "--json", cwd=scene.other)
    assert str(scene.other) in done.stdout
    assert f"{store} was written by a newer flar" in done.stderr


def test_broken_agent_settings_are_named(scene):
    assert_refused(scene, [], 2, str(scene.write(".claude/settings.json", "{,}")), "line 1")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_config_as_people_save_it(scene, encoding):
    scene.write(CONFIG, '\r\n{"Network": "None",\r\n\r\n "agent": ""}\r\n'.encode(encoding))
    for _ in ("validated", "remembered"):
        assert scene.inside("echo $HTTP_PROXY").stdout == "\n"


def test_padded_words_and_ports_as_text_work(scene):
    scene.write(CONFIG, {"network": " None ", "allow_ports": ["8080", 8081.0]})
    plan = scene.flar("exec", "--dry-run", "true").stdout
    assert all(word in plan for word in ("no internet", "localhost:8080", "localhost:8081"))


def test_flags_beat_config_and_lists_add_up(scene):
    scene.write(CONFIG, {"network": "none", "allow_ports": [8001]})
    output = scene.flar(
        "exec", "-network=restricted", "-allow-port", "8002", "--dry-run", "true"
    ).stdout
    assert all(word in output for word in ("restricted", "localhost:8001", "localhost:8002"))


def test_detection_prefers_an_agent_that_is_set_up(scene):
    for name in ("claude", "codex", "reasonix"):
        scene.stand_in(name, f"echo {name}")
    assert scene.flar().stdout == "claude\n"
    scene.write(".reasonix/config.toml", "")
    assert scene.flar().stdout == "reasonix\n"
    assert scene.flar(env={"CODEX_API_KEY": "x"}).stdout == "codex\n"


def test_the_agent_gets_its_arguments_and_a_launch_prints_nothing(scene):
    scene.stand_in("claude")
    done = scene.flar("fix the tests", "--model", "x")
    assert done.stdout.splitlines() == [
        "--dangerously-skip-permissions",
        "fix the tests",
        "--model",
        "x",
    ]
    assert done.stderr == ""
    assert scene.flar("run", "-ask", scene.other, "--", "-ask").stdout == "-ask\n"


def test_a_users_profile_adds_an_agent(scene):
    scene.stand_in("mine", 'echo "$1 $MINE_KEY"; cat ~/.mine/login')
    scene.write(".mine/login", "token")
    profile = 'command = "mine"\nhome = "~/.mine"\nbypass.flags = ["--yes"]\n'
    login = 'login = { variables = ["MINE_KEY"], files = [{ path = "login" }] }'
    scene.write(".config/flar/agents/mine.toml", profile + login)
    assert scene.flar("-m", "mine", env={"MINE_KEY": "k"}).stdout == "--yes k\ntoken"
    scene.write(".config/flar/agents/mine.toml", profile + "logn = 1")
    assert_refused(scene, [], 2, "mine.toml", "unknown key 'logn'")


@pytest.mark.parametrize("layout", ["nvm", "pnpm", "wrapper", "native"])
def test_agents_start_from_each_kind_of_install(scene, layout):
    script = "#!/usr/bin/env interpreter\n. ${0%/*}/../part\n"
    if layout == "native":
        package = scene.write(".codex/packages/standalone/1.0/codex-package.json", "{}").parent
        scene.write(
            package / "bin/codex", "#!/bin/sh\ncat $(dirname $(realpath $0))/../data\n", 0o755
        )
        scene.write(package / "data", "started\n")
        package.with_name("current").symlink_to("1.0")
        (scene.bin / "codex").symlink_to(package.with_name("current") / "bin/codex")
    else:
        prefix = scene.folder("runtimes/v1/include/node").parents[1]
        shutil.copy("/bin/sh", scene.folder("runtimes/v1/bin") / "interpreter")
        scene.env["PATH"] = f"{prefix}/bin:{scene.env['PATH']}"
        scene.write("global/node_modules/dependency/part", "echo started\n")
        script = f"#!/usr/bin/env interpreter\n. {scene.home}/global/node_modules/dependency/part\n"
        main = scene.write("global/node_modules/codex/main.js", script, 0o755)
        if layout == "nvm":
            (prefix / "bin/codex").symlink_to(main)
        elif layout == "pnpm":
            target = '"$basedir/../global/node_modules/codex/main.js"'
            scene.stand_in("codex", f'basedir=$(dirname "$0")\nexec interpreter {target} "$@"')
        else:
            scene.write(".secrets", "echo leaked\n", 0o755)
            source = "[ -f ~/.secrets ] && . ~/.secrets"
            scene.stand_in(
                "codex", f'{source}\nexec "$HOME/global/node_modules/codex/main.js" "$@"'
            )
    for _ in ("first", "again"):
        assert scene.flar("-m", "codex").stdout == "started\n"


def test_help_and_version(scene):
    assert "flar gate" in scene.flar("-h").stdout
    assert scene.flar("--version").stdout.startswith("flar 0.")


def test_a_resumed_launch_loads_no_heavy_library(scene):
    scene.write(CONFIG, {"ask": False})
    scene.inside("true", "-m", "codex")
    code = (
        "import json, sys; from flar.app import main; "
        "main._run(['exec', '-m', 'codex', 'true']); print(json.dumps(list(sys.modules)))"
    )
    python = FLAR.removesuffix("flar") + "python3"
    loaded = json.loads(scene.run(python, "-c", code).stdout.splitlines()[-1])
    assert not {
        "pydantic",
        "sqlalchemy",
        "trio",
        "rich",
        "jeepney",
        "yaml",
        "asyncio",
        "cryptography",
    } & set(loaded)


def test_a_state_folder_that_cannot_be_made(scene):
    env = {"XDG_STATE_HOME": str(scene.write("file", ""))}
    assert_refused(scene, [], 125, "set XDG_STATE_HOME", env=env)


def test_help_after_the_path_does_nothing_else(scene):
    scene.inside("true")
    assert "Examples:" in scene.flar("forget", ".", "--yes", "--help").stdout
    assert scene.store("projects").exists()


@pytest.mark.parametrize(
    "line", [". --history fork", ". --login guarded", ". -v -m codex --dry-run"]
)
def test_a_flag_that_would_tighten_is_not_handed_to_the_agent(scene, line):
    scene.stand_in("claude")
    assert_refused(scene, line.split(), 2, "must come before")


def test_repo_in_the_config_holds_for_trust_log_and_forget(scene):
    below = scene.folder(scene.repository() / "below")
    scene.write(CONFIG, {"repo": True})
    scene.write(scene.project / ".flar.json", {"env": ["A=granted"]})
    scene.flar("trust", "--yes", cwd=below)
    assert scene.inside("echo $A", cwd=below).stdout == "granted\n"
    assert scene.report("log", cwd=below)["started"]
    scene.flar("forget", "--yes", cwd=below)
    assert not list(scene.state.glob("projects/alpha-*"))


@pytest.mark.parametrize(
    ("more", "word"),
    [
        ('other_homes = [""]', "empty"),
        ('history.companions = ["{slg}"]', "{slg} is unknown"),
        ('file_reference = "("', "not a pattern"),
        ('login.rotation = { file = "x", host = "h", path = "/", tokens = {} }', "login.files"),
    ],
)
def test_a_mistake_in_a_users_profile_is_named(scene, more, word):
    scene.write(".config/flar/agents/mine.toml", f'command = "mine"\nhome = "~/.mine"\n{more}')
    assert_refused(scene, ["-m", "mine"], 2, "mine.toml", word)
