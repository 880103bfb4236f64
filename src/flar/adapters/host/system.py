"""The parts of the operating system that a sandbox sees."""

import os
import pwd
from contextlib import suppress

from flar.adapters.host.view import View
from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.domain.mounts import Mount
from flar.domain.plan import PrivateFile, private_folder
from flar.domain.workspace import Host

_SYSTEM = """
    /usr /bin /sbin /lib /lib32 /lib64 /libx32 /opt /nix/store /gnu/store /run/current-system/sw
    /home/linuxbrew/.linuxbrew /sys/devices/system/cpu /sys/devices/system/node
    /sys/kernel/mm/transparent_hugepage /var/lib/ca-certificates /var/lib/texmf
    /var/lib/gems /var/lib/ghc /var/lib/ghostscript /var/lib/aspell /var/lib/ispell
    /var/lib/sgml-base /var/cache/fontconfig
"""
# /etc holds tokens (pip.conf, npmrc) and, for root, password hashes and private keys.
_ETC = """
    alternatives ld.so.cache ld.so.conf ld.so.conf.d passwd group nsswitch.conf hosts host.conf
    hostname resolv.conf gai.conf services protocols networks rpc localtime timezone zoneinfo
    locale.alias locale.conf os-release lsb-release debian_version redhat-release fedora-release
    system-release arch-release NIXOS shells inputrc terminfo mime.types magic fonts papersize
    ssl/certs ssl/cert.pem ssl/ca-bundle.pem ssl/openssl.cnf ca-certificates pki/ca-trust pki/java
    pki/tls/certs pki/tls/cert.pem pki/tls/openssl.cnf pki/tls/openssl.d crypto-policies
    gnutls/config perl R texmf php php.ini php.d mono dotnet clang groff xml sgml
    maven/m2.conf maven/logging m2.conf vim/vimrc vimrc nanorc manpath.config man_db.conf
    chromium.d chromium/master_preferences firefox-esr libreoffice ghostscript matplotlibrc
    asciidoc emacs groovy ocamlfind.conf ocamlfind.conf.d fpc.cfg nim openmpi OpenCL dpkg/origins
"""
_ETC_PREFIXES = ("java", "python3", "ImageMagick")
_WHY = "system settings"


def show_system(view: View, host: Host) -> list[PrivateFile]:
    for path in _SYSTEM.split():
        view.show(path, "system")
    versioned = (name for name in os.listdir("/etc") if name.startswith(_ETC_PREFIXES))
    for name in (*_ETC.split(), *sorted(versioned)):
        view.show(f"/etc/{name}", _WHY)
    view.mounts.append(Mount("link", "/etc/mtab", "/proc/self/mounts", _WHY))
    return _own_account(view, host)


def _own_account(view: View, host: Host) -> list[PrivateFile]:
    """An account from LDAP, SSSD or systemd-homed is in no file, and its service stays outside."""
    real = resolve_links("/etc/passwd")[1]
    listed = ROOT.read_or_none(real, 1 << 24) or b""
    if any(line.split(b":")[2:3] == [b"%d" % host.uid] for line in listed.splitlines()):
        return []
    with suppress(KeyError):
        entry = pwd.getpwuid(host.uid)
        line = ":".join(map(str, (entry.pw_name, "x", *entry[2:])))
        copy = f"{private_folder(host.home)}/passwd"
        view.mounts[:] = (each for each in view.mounts if each.dest != "/etc/passwd")
        view.mounts.append(Mount("link", "/etc/passwd", copy, _WHY))
        return [PrivateFile(copy, listed + os.fsencode(line) + b"\n", "your account")]
    return []
