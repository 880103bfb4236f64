"""The parts of the operating system that a sandbox sees."""

from flar.adapters.host.view import View, expand
from flar.domain.environment import Variable
from flar.domain.mounts import Mount
from flar.domain.workspace import Host

_SYSTEM = """
    /usr /bin /sbin /lib /lib32 /lib64 /libx32 /opt /nix/store /gnu/store /run/current-system/sw
    /home/linuxbrew/.linuxbrew /sys/devices/system/cpu /sys/devices/system/node
    /var/lib/ca-certificates
"""
# /etc holds tokens (pip.conf, npmrc) and, for root, password hashes and private keys.
_ETC = """
    alternatives ld.so.cache ld.so.conf ld.so.conf.d passwd group nsswitch.conf hosts host.conf
    resolv.conf gai.conf services protocols localtime timezone os-release lsb-release
    debian_version redhat-release arch-release shells inputrc terminfo mime.types fonts
    ssl/certs ssl/cert.pem ssl/openssl.cnf ca-certificates pki/ca-trust pki/java pki/tls/certs
    pki/tls/cert.pem pki/tls/openssl.cnf crypto-policies java* python3* perl R texmf
    maven/m2.conf maven/logging vim/vimrc vimrc manpath.config
"""
_CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"),
    *("CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NIX_SSL_CERT_FILE", "CODEX_CA_CERTIFICATE"),
)


def show_system(view: View, host: Host) -> list[Variable]:
    for path in _SYSTEM.split():
        view.show(path, "system")
    for pattern in _ETC.split():
        for path in expand(pattern, "/etc", host.home):
            view.show(path, "system settings")
    view.mounts.append(Mount("link", "/etc/mtab", "/proc/self/mounts", "system settings"))
    return [
        Variable(name, path, "trusted certificates")
        for name in _CERTIFICATE_VARIABLES
        if (path := host.environ.get(name, "")).startswith("/")
        and view.show(path, "trusted certificates")
    ]
