"""The package managers' settings that a sandbox gets under `--grant registries`."""

from base64 import b64encode

import pytest

from flar.domain.registries import Registries

REAL = "real-value-0123456789abcdef"
URL = "https://m.test/a"
BASIC = b64encode(REAL.encode()).decode()


@pytest.mark.parametrize(
    ("tool", "given", "environ"),
    [
        ("npm", [f"registry={URL}\n//m.test/a:_authToken=${{T}}"], {"T": REAL}),
        ("npm", [f"\ufeffregistry='{URL}'\r\n//m.test/a:username=me\r\n//m.test/a:_password={BASIC}\r\n"], {}),
        ("npm", [""], {"NPM_CONFIG_REGISTRY": URL, "npm_config_//m.test/a:_auth": REAL}),
        ("pip", [[{"index_url": f"https://me:{REAL}@m.test/a/simple"}]], {}),
        ("pip", [[]], {"PIP_EXTRA_INDEX_URL": f"https://{REAL}@m.test/a/simple"}),
        ("uv", [{"index": [{"name": "m", "url": URL}]}], {"UV_INDEX_M_PASSWORD": REAL}),
        ("uv", [{"pip": {"index-url": f"https://me:{REAL}@m.test/a"}}], {}),
        ("uv", [{}], {"UV_DEFAULT_INDEX": f"m=https://me:{REAL}@m.test/a"}),
        ("cargo", [{"registries": {"m": {"index": f"sparse+{URL}"}}}, {"registries": {"m": {"token": REAL}}}], {}),
        ("cargo", [{}, {}], {"CARGO_REGISTRIES_M_INDEX": f"sparse+{URL}", "CARGO_REGISTRIES_M_TOKEN": f"Bearer {REAL}"}),
    ],
)  # fmt: skip
def test_the_mirror_goes_in_and_its_token_does_not(tool, given, environ):
    registries = Registries(environ, {}, b"key", str)
    inside = str(getattr(registries, tool)(*given))
    assert ("m.test/a" in inside, REAL in inside, BASIC in inside) == (True, False, False)
    assert len(registries.credentials) == 1
    assert {each.host for each in registries.hosts} == {"m.test"}


def test_of_netrc_only_the_mirrors_login_goes_in_as_a_placeholder():
    registries = Registries({}, {"m.test": ("me", REAL), "other.test": ("me", REAL)}, b"key", str)
    assert registries.pip([{"index-url": URL}]) == {"index-url": URL}
    (credential,) = registries.credentials.values()
    assert registries.netrc == {"m.test": ("me", credential.placeholder)}


@pytest.mark.parametrize(
    ("source", "names"),
    [({"registry": f"sparse+{URL}"}, ["crates-io", "m"]), ({"directory": "/other/project"}, [])],
)
def test_cargo_gets_no_source_that_is_a_folder(source, names):
    config = {"source": {"crates-io": {"replace-with": "m"}, "m": source}}
    assert list(Registries({}, {}, b"key", str).cargo(config, {})["source"]) == names
