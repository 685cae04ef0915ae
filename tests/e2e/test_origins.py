"""Which web pages may call the server, and by which names."""

from contextlib import closing

import pytest
from harness import DIGITS, QUICK, Connection
from networks import check_digits
from wire import encode, infer_path

APP = "https://app.example"
PREFLIGHT = {
    "Access-Control-Request-Method": "POST",
    "Access-Control-Request-Headers": "authorization,inference-header-content-length",
}
BROWSER = {"User-Agent": "Mozilla/5.0 (X11; Linux x86_64)", "Accept-Language": "en"}
TOKEN = {"Authorization": "Bearer s3cret"}


@pytest.fixture(scope="module")
def closed(convd):
    options = ["--allow-model-control", "--metrics-listen", "127.0.0.1:0"]
    with convd.serve(DIGITS, *QUICK, *options) as server:
        yield server


@pytest.fixture(scope="module")
def opened(convd, tmp_path_factory):
    tokens = tmp_path_factory.mktemp("origins") / "tokens"
    tokens.write_text("s3cret\n")
    origins = ["--allow-origin", "HTTPS://App.example:443", "--allow-origin", "http://[::1]:3000"]
    options = [*origins, "--allow-host", "Convd.example", "--token-file", tokens]
    with convd.serve(DIGITS, *QUICK, *options) as server:
        yield server


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": APP},
        {"Origin": "null"},
        {"Origin": ""},
        {"Origin": "http://localhost:3000", "Host": "localhost:8000"},
        {"Origin": "http://localhost", "Host": "localhost:8000"},
        {"Origin": "http://localhost", "Host": "localhost", "Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "no-cors"},
        {"Host": "site.example:8000"},
        {"Host": "site.example", "Origin": "http://site.example", "X-Convd-Page": "1"},
        {"Host": "localhost.site.example"},
        {"Host": "127.0.0.1.site.example"},
        {"Host": "notlocalhost"},
        {"Host": "localhost:80@site.example"},
        {"Host": "[]"},
    ],
    ids=str,
)
def test_other_sites_are_refused(closed, headers):
    reply = closed.call("POST", "/v2/repository/models/digits/unload", b"", headers)
    assert reply.status == 403
    assert "Access-Control-Allow-Origin" not in reply.headers
    assert closed.call("OPTIONS", infer_path("digits"), None, headers | PREFLIGHT).status == 403
    assert closed.get("/v2/models/digits/ready").status == 200
    with closing(Connection(closed.wait_for_log(r"health checks at http://(\S+)")[1])) as probe:
        assert probe.call("GET", "/metrics", None, headers).status == 403


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "LocalHost.:1"},
        {"Host": "convd.localhost"},
        {"Host": "[::1]:8000", "Origin": "http://[::1]:8000"},
        {"Host": "localhost:443", "Origin": "https://localhost"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"},
        {"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"},
        {"Origin": "http://proxy.example", "X-Convd-Page": "1"},
    ],
    ids=str,
)
def test_local_callers_and_the_servers_own_page_are_answered(closed, headers):
    reply = closed.call("POST", "/v2/repository/index", b"", headers)
    assert reply.status == 200
    assert "Access-Control-Allow-Origin" not in reply.headers


def test_an_allowed_origin_gets_cors_and_still_needs_a_token(opened, digits):
    path, origin = infer_path("digits"), {"Origin": APP}
    reply = opened.call("OPTIONS", path, None, origin | PREFLIGHT)
    assert (reply.status, reply.body) == (204, b"")
    assert reply.headers["Access-Control-Allow-Origin"] == APP
    assert "POST" in reply.headers["Access-Control-Allow-Methods"]
    asked = PREFLIGHT["Access-Control-Request-Headers"]
    assert reply.headers["Access-Control-Allow-Headers"] == asked

    inputs = digits.random_inputs(seed=0)
    body, headers = encode(inputs, parameters={"binary_data_output": True})
    reply = opened.call("POST", path, body, headers | origin)
    assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (401, APP)
    reply = opened.call("POST", path, body, headers | origin | TOKEN)
    check_digits(digits, inputs, reply)
    assert reply.headers["Access-Control-Allow-Origin"] == APP
    assert "Inference-Header-Content-Length" in reply.headers["Access-Control-Expose-Headers"]
    assert reply.headers["Vary"] == opened.get("/v2/health/live").headers["Vary"] == "Origin"


def test_only_what_is_listed_is_allowed(opened):
    def status(name, value):
        return opened.call("GET", "/v2", None, TOKEN | {name: value}).status

    assert status("Origin", "http://[::1]:3000") == status("Host", "convd.example:81") == 200
    for origin in ("http://app.example:443", f"{APP}:8443", f"{APP}.org", "https://a.app.example"):
        assert status("Origin", origin) == 403, origin
    assert status("Host", "a.convd.example") == 403


@pytest.mark.parametrize(("options", "foreign"), [([], 200), (["--allow-host", "a.example"], 403)])
def test_a_port_beyond_loopback_checks_names_once_one_is_listed(convd, options, foreign):
    with convd.serve(DIGITS, *QUICK, *options, listen="0.0.0.0:0") as server:
        for host in ("a.example", "localhost:8000", "192.0.2.7:8000", "[2001:db8::7]"):
            assert server.call("GET", "/v2", None, {"Host": host}).status == 200, host
        listed = server.call("GET", "/v2", None, BROWSER | {"Host": "a.example"})
        assert listed.status == (200 if options else 403)
        assert server.call("GET", "/v2", None, {"Host": "site.example"}).status == foreign


@pytest.fixture(scope="module")
def published(convd):
    """As in a container, which cannot tell where its port is published."""
    with convd.serve(DIGITS, *QUICK, "--allow-origin", APP, listen="0.0.0.0:0") as server:
        yield server


@pytest.mark.parametrize(
    ("host", "headers", "status"),
    [
        ("site.example", {"Origin": "http://site.example"}, 403),
        ("site.example", {"Origin": "null", "X-Convd-Page": "1"}, 403),
        ("site.example.:8000", BROWSER, 403),
        ("convd.svc.site.example", BROWSER, 403),
        ("site.notlocal", BROWSER, 403),
        ("convd:80@site.example", BROWSER, 403),
        ("site.example", BROWSER | {"Accept-Language": ""}, 403),
        *((name, BROWSER, 200) for name in ("localhost", "192.0.2.7", "convd:8000", "box.LOCAL.")),
        ("convd.shop.svc", BROWSER | {"Origin": "http://convd.shop.svc"}, 200),
        ("convd.shop.svc.cluster.local", BROWSER, 200),
        ("convd.example", BROWSER | {"Sec-Fetch-Site": "none"}, 200),  # through an HTTPS proxy
        ("convd.example", BROWSER | {"Origin": APP}, 200),
        ("convd.shop", {}, 200),
        ("convd.shop", {"User-Agent": "node", "Accept-Language": "*"}, 200),
        ("convd.shop", {"User-Agent": "Mozilla/5.0 (Windows NT 10.0) PowerShell/7.4"}, 200),
    ],
    ids=str,
)
def test_only_a_rebound_page_is_refused_beyond_loopback(published, host, headers, status):
    reply = published.call("GET", "/v2", None, headers | {"Host": host})
    assert reply.status == status
    assert status == 200 or "--allow-host" in reply.json()["error"]


def test_a_star_allows_any(convd):
    with convd.serve(DIGITS, *QUICK, "--allow-origin", "*", "--allow-host", "*") as server:
        reply = server.call("GET", "/v2", None, {"Origin": "null", "Host": "site.example"})
    assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (200, "*")


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *(("--allow-origin", v) for v in ("app.example", f"{APP}/", "https://*.example", "null")),
        *(("--allow-host", v) for v in (APP, "convd.example:8000", "*.example", "bücher.example")),
    ],
)
def test_a_value_that_could_never_match_is_an_error(convd, option, value):
    done = convd.run("serve", DIGITS, *QUICK, "--listen", "127.0.0.1:0", option, value, status=1)
    assert f'{option} is "{value}", expected' in done.stderr
