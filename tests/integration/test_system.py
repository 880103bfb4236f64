"""Enough of /etc and /sys, on this machine and on other distributions' layouts."""

import os
import shutil

import pytest
from support.scene import FLAR, PYTHON

JAVA = 'class A { public static void main(String[] a) { System.out.println(java.time.ZoneId.systemDefault() + " " + Runtime.getRuntime().availableProcessors()); } }'


@pytest.mark.parametrize(
    "script",
    [
        "date +%z", "getent services http", "cat /etc/os-release", "id -un", "nproc", "java A.java",
        "awk 'BEGIN{print 1}'", "lscpu | grep -v -i -E 'mhz|bios|hypervisor|virtualiz'", "hostname",
        f"{PYTHON} -c 'import mimetypes, ssl; print(len(ssl.create_default_context().get_ca_certs()))'",
    ],
)  # fmt: skip
def test_system_facts_are_as_on_the_host(scene, script):
    scene.write(scene.project / "A.java", JAVA)
    assert scene.inside(script).stdout == scene.outside(script).stdout != ""


def test_debians_chromium_starts(scene):
    scene.write(scene.project / "a.html", "<script>document.write(6 * 7)</script>")
    options = "--headless --no-sandbox --disable-gpu --disable-background-networking"
    assert (
        "<body>42" in scene.inside(f"chromium {options} --dump-dom a.html", command="gate").stdout
    )


# Files of /etc, as text or as links, and what else the layout has.
LAYOUTS = {
    "Ubuntu": {
        "/etc/resolv.conf": "-> ../run/systemd/resolve/stub-resolv.conf",
        "/run/systemd/resolve/stub-resolv.conf": "wanted",
        "/run/systemd/resolve/canary": "canary",
        "/etc/ssl/certs/ca-certificates.crt": "wanted",
        "/etc/ssl/private/key": "canary",
        "/etc/pip.conf": "canary",
    },
    "Fedora": {
        "/etc/nsswitch.conf": "-> authselect/nsswitch.conf",
        "/etc/authselect/nsswitch.conf": "# wanted",
        "/etc/ssl/certs": "-> ../pki/tls/certs",
        "/etc/pki/tls/certs/ca-bundle.crt": "-> /etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem": "wanted",
        "/etc/pki/tls/private/key": "canary",
        "/etc/crypto-policies/back-ends/java.config": "wanted",
        "/etc/yum.repos.d/company.repo": "canary",
    },
    "Arch": {
        "/etc/ssl/cert.pem": "-> ../ca-certificates/extracted/tls-ca-bundle.pem",
        "/etc/ca-certificates/extracted/tls-ca-bundle.pem": "wanted",
        "/etc/java-openjdk/net.properties": "wanted",
        "/etc/npmrc": "canary",
    },
    "NixOS": {
        "/etc/static": "-> /nix/store/a-etc/etc",
        "/etc/os-release": "-> /etc/static/os-release",
        "/etc/ssl/certs/ca-certificates.crt": "-> /etc/static/ssl/certs/ca-certificates.crt",
        "/nix/store/a-etc/etc/os-release": "wanted",
        "/nix/store/a-etc/etc/ssl/certs/ca-certificates.crt": "wanted",
        "/run/current-system": "-> /nix/store/b-system",
        "/nix/store/b-system/sw/bin/tool": "wanted",
        "/etc/profiles/per-user/me": "-> /nix/store/c-profile",
        "/nix/store/c-profile/bin/mine": "wanted",
        "/etc/nix/netrc": "canary",
    },
    "unmerged /usr": {"/sbin/tool": "wanted", "/libx32/library": "wanted", "/etc/shadow": "canary"},
}
READ_BY = {
    "NixOS": ["/run/current-system/sw/bin/tool", "/etc/profiles/per-user/me/bin/mine"],
}


def in_layout(scene, files):
    """The start of a command line that runs with these files as the whole of /etc, /run and /nix."""
    root = scene.base / "root"
    for path, content in {"/etc/passwd": "", **files}.items():
        place = root / path[1:]
        place.parent.mkdir(parents=True, exist_ok=True)
        place.symlink_to(content[3:]) if content.startswith("-> ") else place.write_text(
            content + "\n"
        )
    line = [shutil.which("bwrap"), "--unshare-user", "--dev", "/dev", "--bind", "/proc", "/proc"]
    for top in {*os.listdir("/"), *os.listdir(root)} - {"dev", "proc"}:
        source = root / top if (root / top).exists() else f"/{top}"
        line += ["--symlink", os.readlink(source)] if os.path.islink(source) else ["--bind", source]
        line.append(f"/{top}")
    return [*line, *(["--cap-add", "ALL"] if os.getuid() == 0 else [])]


@pytest.mark.parametrize("name", LAYOUTS)
def test_other_distributions_layouts(scene, name):
    files = LAYOUTS[name]
    scene.env["PATH"] += ":/run/current-system/sw/bin:/etc/profiles/per-user/me/bin"
    named = [path for path in files if "canary" not in path] + READ_BY.get(name, [])
    script = f"for f in {' '.join(named)}; do test -f $f && echo $f $(cat $f); done; true"
    line = in_layout(scene, files)
    outside = scene.run(*line, "sh", "-c", script).stdout.splitlines()
    scene.run(*line, FLAR, "exec", "getent", "hosts", "app.localhost")
    # Only on the host's network are the settings for name lookups the host's.
    inside = scene.run(*line, FLAR, "exec", "-network=host", "sh", "-c", script).stdout.splitlines()
    assert inside == [each for each in outside if "canary" not in each]
    assert len(inside) < len(outside)
    assert sum("wanted" in each for each in inside) >= 2


def test_an_account_that_is_in_no_file_has_its_name(scene):
    """systemd's NSS module, like LDAP's, knows accounts that /etc/passwd does not."""
    line = in_layout(scene, {"/etc/nsswitch.conf": "passwd: files"})
    code = (
        "import pwd; pwd.getpwuid = lambda uid: pwd.struct_passwd(('ldap-user', '*', uid, 1, '', '/', '/bin/sh')); "
        "from flar.app.main import main; main()"
    )
    assert (
        scene.run(
            *line, FLAR.removesuffix("flar") + "python3", "-c", code, "exec", "id", "-un"
        ).stdout
        == "ldap-user\n"
    )


@pytest.mark.parametrize(
    ("agent", "path"),
    [
        ("claude", "/etc/claude-code/managed-settings.json"),
        ("codex", "/etc/codex/requirements.toml"),
    ],
)
def test_an_admins_policy_is_in_effect_for_its_agent(scene, agent, path):
    line = [*in_layout(scene, {path: "policy"}), FLAR, "exec"]
    assert (
        scene.run(*line, "-m", agent, "sh", "-c", f"cat {path}; ! touch {path}").stdout
        == "policy\n"
    )
    scene.run(*line, "test", "!", "-e", path)
