import base64
import http.client
import os
import socket

import httpx
import pytest

from runner.sandbox.network.policy import Policy
from runner.sandbox.network.relay import PORT, Relay, proxy_env
from tests.support.web import Site, exchange, listening, serving


@pytest.fixture(autouse=True)
def no_host_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def site():
    with serving(Site) as server:
        yield server


@pytest.fixture
def relay():
    lines = []
    relay = Relay(lines.append)
    relay.allow("allowlist", ["127.0.0.1"])
    with listening(relay.handle) as server, httpx.Client(proxy=server.url, trust_env=False) as client:
        relay.lines, relay.port, relay.client = lines, server.port, client
        yield relay


def tunnel(relay, host, port):
    connection = http.client.HTTPConnection("127.0.0.1", relay.port, timeout=60)
    connection.set_tunnel(host, port)
    connection.connect()
    return connection


def fetch(connection):
    connection.request("GET", "/")
    return connection.getresponse().read()


def test_plain_requests_pass_and_their_host_is_logged_once(relay, site):
    body = os.urandom(3 << 20)
    assert relay.client.get(f"{site.url}/a?b=%20c", headers={"Host": "other.test"}).text == "hello"
    assert relay.client.head(site.url).headers["content-length"] == "5"
    assert relay.client.post(site.url, content=body).content == body
    assert relay.client.post(site.url, content=iter([b"in ", b"chunks"])).text == "in chunks"
    _, path, headers = site.seen[0]
    assert (path, headers["Host"]) == ("/a?b=%20c", f"127.0.0.1:{site.port}")
    assert relay.lines == [f"network: allowed 127.0.0.1:{site.port}"]


def test_each_request_on_a_connection_is_checked(relay, site):
    urls = [site.url, f"http://localhost:{site.port}"]
    requests = "".join(f"GET {url}/ HTTP/1.1\r\nHost: x\r\n\r\n" for url in urls)
    first, second = exchange(relay.port, requests.encode()).split(b"hello")
    assert first.startswith(b"HTTP/1.1 200")
    assert second.startswith(b"HTTP/1.1 403")
    assert len(site.seen) == 1


def test_a_tunnel_takes_early_bytes_and_answers_after_a_half_close(relay, site):
    request = f"CONNECT 127.0.0.1:{site.port} HTTP/1.0\r\n\r\nGET / HTTP/1.0\r\n\r\n"
    assert exchange(relay.port, request.encode()).endswith(b"hello")


@pytest.mark.parametrize(
    ("mode", "cause"),
    [
        ("no-network", "has no network"),
        ("allowlist", "not in the task's allowed_hosts"),
        ("public", "is local to"),
    ],
)
def test_a_refusal_says_why_and_is_logged(relay, site, mode, cause):
    relay.allow(mode, [])
    response = relay.client.post(site.url, content=b"x" * 100_000)
    assert response.status_code == 403
    assert cause in response.text
    with pytest.raises(OSError, match=f"403 runner's relay refused 127.0.0.1:{site.port}: .*{cause}"):
        tunnel(relay, "127.0.0.1", site.port)
    assert len(relay.lines) == 1
    assert cause in relay.lines[0]
    assert site.seen == []


def test_a_name_is_judged_by_the_address_that_is_dialled(relay, site, monkeypatch):
    lookups, real = [], socket.getaddrinfo

    def resolve(host, port, *args, **kwargs):
        lookups.append(host)
        return real("127.0.0.1", port, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    relay.allow("allowlist", ["site.test"])
    assert relay.client.get(f"http://site.test:{site.port}").status_code == 403
    assert relay.client.get(f"http://unlisted.test:{site.port}").status_code == 403
    relay.allow("allowlist", ["site.test", "127.0.0.1"])
    assert relay.client.get(f"http://site.test:{site.port}").text == "hello"
    assert [host for host in lookups if host != "127.0.0.1"] == ["site.test", "site.test"]


def test_a_new_policy_cuts_only_the_connections_that_it_refuses(relay, site):
    connection = tunnel(relay, "127.0.0.1", site.port)
    relay.allow("allowlist", ["127.0.0.0/8"])
    assert fetch(connection) == b"hello"
    relay.allow("no-network")
    assert connection.sock.recv(1) == b""
    assert relay.lines[-1].startswith(f"network: cut 127.0.0.1:{site.port}")
    connection.close()


def test_a_server_that_is_down_is_a_bad_gateway(relay):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        response = relay.client.get(f"http://127.0.0.1:{unused.getsockname()[1]}")
    assert response.status_code == 502
    assert "Connection refused" in response.text


@pytest.mark.parametrize(
    "request_line",
    [
        b"\x16\x03\x01 junk",
        b"GET / HTTP/1.0",
        b"GET ftp://a/ HTTP/1.0",
        b"CONNECT a HTTP/1.0",
        b"CONNECT a:99999 HTTP/1.0",
    ],
)
def test_what_is_no_proxy_request_is_a_bad_request(relay, request_line):
    assert exchange(relay.port, request_line + b"\r\n\r\n").startswith(b"HTTP/1.1 400 runner's relay")


def test_it_goes_through_the_hosts_proxy_with_its_credentials(relay, site, monkeypatch):
    for name in ("http_proxy", "HTTPS_PROXY"):
        monkeypatch.setenv(name, f"http://me:p%40ss@127.0.0.1:{site.port}")
    relay.allow("public")
    assert relay.client.get("http://far.test/page").text == "hello"
    connection = tunnel(relay, "far.test", 443)
    assert fetch(connection) == b"hello"
    connection.close()
    assert relay.client.get(f"http://localhost:{site.port}/").status_code == 403
    assert [seen[:2] for seen in site.seen] == [
        ("GET", "http://far.test/page"),
        ("CONNECT", "far.test:443"),
        ("GET", "/"),
    ]
    assert site.seen[1][2]["Proxy-Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"


@pytest.mark.parametrize("no_proxy", ["127.0.0.1", "a.test, 127.0.0.0/8", "*"])
def test_the_hosts_no_proxy_is_honoured(relay, site, monkeypatch, no_proxy):
    monkeypatch.setenv("http_proxy", site.url)
    monkeypatch.setenv("no_proxy", no_proxy)
    assert relay.client.get(f"{site.url}/direct").text == "hello"
    assert site.seen[0][1] == "/direct"


def test_the_variables_come_in_both_cases_and_spare_local_hosts():
    env = proxy_env(Policy(), ["db"])
    assert env["http_proxy"] == env["HTTPS_PROXY"] == f"http://127.0.0.1:{PORT}"
    assert env["no_proxy"] == env["NO_PROXY"]
    assert {"localhost", "127.0.0.1", "db"} <= set(env["no_proxy"].split(","))
