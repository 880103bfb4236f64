"""An upstream proxy, NO_PROXY and private authorities."""

import base64

import pytest
from support.company import CREDENTIALS, PASSWORD, CompanyProxy, private_authority
from support.isolation import HOST_A
from support.model import Model
from support.network import CURL, get
from support.servers import mirror


@pytest.fixture
def company(scene, stack, serve):
    context = private_authority(scene, "only.corp.test", "localhost")
    secure, plain = stack.enter_context(Model(tls=context)), serve(mirror)
    routes = {
        "only.corp.test:443": secure.server_address,
        "only.corp.test:80": ("127.0.0.1", plain.port),
    }
    proxy = stack.enter_context(CompanyProxy(routes))
    proxy.context = context
    scene.env |= {"HTTPS_PROXY": proxy.url, "SSL_CERT_FILE": str(scene.home / "company/ca.pem")}
    return proxy


@pytest.mark.parametrize("mode", ["isolated", "restricted", "host"])
def test_a_name_that_only_the_proxy_knows_with_a_private_authority(scene, company, mode):
    scene.env["http_proxy"] = company.url
    flags = ["-network", mode] + ["--allow-host", "*.corp.test"] * (mode == "restricted")
    script = f"curl -sS -w '%{{http_code}}' https://only.corp.test/; {CURL} http://only.corp.test/x"
    output = scene.inside(script, *flags).stdout
    assert output.startswith("{}404GET http://only.corp.test/x HTTP/1.1")
    assert company.seen == ["only.corp.test:443", "only.corp.test:80"]
    everything = (
        output + scene.everything_visible(*flags) + scene.flar("exec", "--dry-run", "true").stdout
    )
    assert not any(secret in everything for secret in ("pa55", CREDENTIALS.decode()))


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "CURL_CA_BUNDLE"])
def test_a_proxy_that_is_reached_by_tls(scene, company, stack, variable):
    scene.env[variable] = scene.env.pop("SSL_CERT_FILE")
    scene.env["HTTP_PROXY"] = stack.enter_context(CompanyProxy(company.routes, company.context)).url
    assert "GET http://only.corp.test/" in scene.inside(f"{CURL} http://only.corp.test/").stdout


@pytest.mark.parametrize(
    "name", [HOST_A, "a.test", "rebind.test", "localhost", "0x7f.1", "printer", "wiki.internal"]
)
def test_the_proxy_is_no_way_around_the_policy(scene, company, sandbox, name):
    scene.env["HTTP_PROXY"] = company.url
    assert (get(sandbox()(), f"http://{name}/")[0], company.seen) == (403, [])


@pytest.mark.parametrize(
    ("no_proxy", "is_direct"),
    [("a.test", True), (" .test,x", True), ("*", True), ("b.test,aa.test", False)],
)
def test_no_proxy(scene, company, serve, no_proxy, is_direct):
    port = serve(mirror, HOST_A).port
    company.routes[f"a.test:{port}"] = (HOST_A, port)
    scene.inside(
        f"{CURL} -p http://a.test:{port}/", "--allow-host", "a.test", env={"NO_PROXY": no_proxy}
    )
    assert bool(company.seen) != is_direct


@pytest.mark.parametrize(("url", "status"), [("right", 503), ("wrong", 502)])
def test_an_error_page_that_quotes_the_password_is_withheld(scene, company, sandbox, url, status):
    scene.env["HTTP_PROXY"] = company.url if url == "right" else company.url.replace("me:", "you:")
    answer = get(sandbox()(), "http://unknown.corp.test/")
    assert answer[0] == status
    assert base64.b64encode(f"you:{PASSWORD}".encode()).decode() not in answer[1]
    assert CREDENTIALS.decode() not in answer[1]


def test_a_wrong_password_is_named(scene, company):
    scene.env["HTTPS_PROXY"] = company.url.replace("me:", "you:")
    scene.inside(f"! {CURL} https://only.corp.test/")
    assert "another password" in scene.report("log")["hosts"][0]["reason"]


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_proxy_in_the_agents_settings_counts_and_stays_outside(scene, company, agent):
    values = {name: scene.env.pop(name) for name in ("HTTPS_PROXY", "SSL_CERT_FILE")}
    scene.write(".claude/settings.json", {"env": {**values, "KEPT": "yes"}})
    scene.write(
        ".codex/.env",
        "".join(f'export {k}="{v}"\r\n' for k, v in values.items()) + "OPENAI_PROJECT=KEPT",
    )
    scene.inside("curl -sS https://only.corp.test/", "-m", agent)
    visible = scene.everything_visible("-m", agent)
    assert ("KEPT" in visible, "pa55" in visible) == (True, False)


def test_a_key_in_the_authoritys_file_stays_out(scene, company):
    path = scene.home / "company/ca.pem"
    path.write_text(
        path.read_text() + "-----BEGIN EC PRIVATE KEY-----\ncanary\n-----END EC PRIVATE KEY-----\n"
    )
    assert (
        "canary" not in scene.inside("curl -sS https://only.corp.test/; cat $SSL_CERT_FILE").stdout
    )


def test_a_socks_proxy_is_refused_rather_than_bypassed(scene):
    done = scene.flar("exec", "true", env={"ALL_PROXY": "socks5://me:canary@localhost:1"}, status=2)
    assert ("ALL_PROXY" in done.stderr, "canary" in done.stderr) == (True, False)


def test_a_folder_of_authorities_is_trusted_without_its_keys(scene, company):
    scene.write("company/server.key", "canary")
    scene.outside("openssl rehash ~/company")
    del scene.env["SSL_CERT_FILE"]
    scene.env["SSL_CERT_DIR"] = str(scene.home / "company")
    scene.inside("curl -sS --capath $SSL_CERT_DIR https://only.corp.test/")
    assert "canary" not in scene.everything_visible()
