"""The HTTP and CONNECT proxy that is a sandbox's only way out."""

import base64
import socket
import ssl
import threading
import urllib.request
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import SplitResult, unquote, urlsplit

import h11

from runner.sandbox.network.http import CHUNK_BYTES, Header, Peer, end_to_end, hang_up
from runner.sandbox.network.policy import Address, Mode, Policy, as_address, canonical

# Below the range that the kernel hands out, and not a port that any common server picks.
PORT = 28471
CONNECT_SECONDS = 20
# How long a server may stay silent: before it answers plain HTTP, and after a tunnel's client has finished.
ANSWER_SECONDS = 900
LINGER_SECONDS = 30
REMEMBERED_LINES = 10_000
MOST_FAILURES = 50


def proxy_env(policy: Policy, services: Iterable[str] = ()) -> dict[str, str]:
    """The variables that send a sandbox's programs to the relay, except for its own loopback and services."""
    url = f"http://127.0.0.1:{PORT}"
    direct = ",".join(dict.fromkeys([*policy.own_hosts(), *services]))
    lower = {"http_proxy": url, "https_proxy": url, "no_proxy": direct}
    return {**lower, **{name.upper(): value for name, value in lower.items()}, "NODE_USE_ENV_PROXY": "1"}


class _ErrorReply(Exception):
    def __init__(self, status: int, message: str, host: str = "") -> None:
        super().__init__(message)
        self.status, self.host = status, host


@dataclass(frozen=True)
class RelayFailure:
    host: str
    # By the policy. Otherwise the host could not be reached.
    refused: bool
    message: str


@dataclass(frozen=True)
class _Target:
    host: str
    port: int
    # None for a tunnel.
    path: str | None

    @property
    def name(self) -> str:
        return f"[{self.host}]" if ":" in self.host else self.host

    def __str__(self) -> str:
        return f"{self.name}:{self.port}"


@dataclass(frozen=True)
class _Connection:
    """An open connection, with what a new policy needs to judge it."""

    target: _Target
    address: Address | None
    client: socket.socket
    server: socket.socket


class Relay:
    """One trial's proxy. It refuses everything until `allow` is called."""

    def __init__(self, log: Callable[[str], None]) -> None:
        self._log = log
        self._lock = threading.Lock()
        self._policy = Policy()
        self._connections: set[_Connection] = set()
        self._logged: set[str] = set()
        self._failures: dict[str, RelayFailure] = {}

    def allow(self, mode: Mode, hosts: Sequence[str] = ()) -> None:
        """Switch to a phase's policy, and cut the open connections that it refuses."""
        policy = Policy.of(mode, hosts)
        with self._lock:
            self._policy = policy
            self._logged.clear()
            cut = [each for each in self._connections if policy.refusal(each.target.host, each.address)]
            for each in cut:
                hang_up(each.client, each.server)
        for each in cut:
            self._note(f"cut {each.target}: the phase that allowed it is over")

    def take_failures(self) -> list[RelayFailure]:
        """The first failure for each host since this was last called."""
        with self._lock:
            taken, self._failures = self._failures, {}
        return list(taken.values())

    def handle(self, sock: socket.socket) -> None:
        """Serve one connection from the sandbox. Never raises."""
        client = Peer(sock)
        with suppress(OSError, h11.ProtocolError):
            try:
                for request in client.requests():
                    self._serve(client, request)
            except h11.RemoteProtocolError:
                _refuse(client, _ErrorReply(400, "could not read the request as HTTP"))
            except _ErrorReply as refusal:
                self._note(str(refusal))
                with self._lock:
                    if refusal.host and len(self._failures) < MOST_FAILURES:
                        failure = RelayFailure(refusal.host, refusal.status == 403, str(refusal))
                        self._failures.setdefault(refusal.host, failure)
                _refuse(client, refusal)

    def _note(self, line: str) -> None:
        """Log a request, once per host and phase: a package install makes hundreds."""
        with self._lock:
            if line in self._logged:
                return
            if len(self._logged) >= REMEMBERED_LINES:
                self._logged.clear()
            self._logged.add(line)
        self._log(f"network: {line}")

    def _serve(self, client: Peer, request: h11.Request) -> None:
        target = _target_of(request)
        self._check(target, None)
        try:
            proxy = _host_proxy(target)
            server, address = (_dial_proxy(proxy), None) if proxy else self._dial(target)
            with server, self._registered(_Connection(target, address, client.sock, server)):
                self._note(f"allowed {target}")
                if target.path is None:
                    _tunnel(client, server, target, proxy)
                else:
                    _forward(client, request, server, target, proxy)
        except (OSError, h11.ProtocolError) as error:
            if client.state.our_state is not h11.SEND_RESPONSE:
                raise ConnectionError from error
            cause = getattr(error, "strerror", None) or error
            raise _ErrorReply(502, f"could not reach {target}: {cause}", target.host) from None

    def _check(self, target: _Target, address: Address | None) -> None:
        if cause := self._policy.refusal(target.host, address):
            raise _ErrorReply(403, f"refused {target}: {cause}", target.host)

    def _dial(self, target: _Target) -> tuple[socket.socket, Address | None]:
        """Connect to the very address that was checked: a second look-up might answer differently."""
        failure: Exception = OSError("it has no address")
        for *_, place in socket.getaddrinfo(target.host, target.port, type=socket.SOCK_STREAM):
            address = as_address(str(place[0]))
            try:
                self._check(target, address)
                return _connect(str(address), target.port), address
            except (OSError, _ErrorReply) as error:
                failure = error
        raise failure

    @contextmanager
    def _registered(self, connection: _Connection) -> Iterator[None]:
        with self._lock:
            # The policy may have changed while we were connecting.
            self._check(connection.target, connection.address)
            self._connections.add(connection)
        try:
            yield
        finally:
            with self._lock:
                self._connections.remove(connection)


def _target_of(request: h11.Request) -> _Target:
    tunnel = request.method == b"CONNECT"
    with suppress(ValueError):
        text = request.target.decode("ascii")
        url = urlsplit(f"//{text}" if tunnel else text)
        if tunnel and url.port:
            return _Target(canonical(url.hostname or ""), url.port, None)
        if url.scheme == "http":
            rest = text[len(f"http://{url.netloc}") :]
            return _Target(canonical(url.hostname or ""), url.port or 80, "/" + rest.removeprefix("/"))
    raise _ErrorReply(400, "refused a request that names no host: this proxy takes http:// URLs and CONNECT")


def _refuse(client: Peer, refusal: _ErrorReply) -> None:
    # The cause is in the status line too, since that is all that most programs show of a failed CONNECT.
    message = " ".join(f"runner's relay {refusal}".split()).encode("ascii", "replace")
    headers = [(b"Content-Type", b"text/plain"), (b"Connection", b"close")]
    client.answer(refusal.status, message + b"\n", headers, reason=message)
    # To close with a request's body unread would reset the connection, and lose the answer.
    client.sock.shutdown(socket.SHUT_WR)
    client.sock.settimeout(2)
    for _ in range(64):
        if not client.sock.recv(CHUNK_BYTES):
            return


def _connect(host: str, port: int) -> socket.socket:
    sock = socket.create_connection((host, port), CONNECT_SECONDS)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.settimeout(ANSWER_SECONDS)
    return sock


def _host_proxy(target: _Target) -> SplitResult | None:
    """The proxy through which this machine's own programs would reach the target."""
    settings = urllib.request.getproxies()
    url = settings.get("https" if target.path is None else "http") or settings.get("all")
    if not url or urllib.request.proxy_bypass(str(target)):
        return None
    # no_proxy may hold ranges, which the standard library passes over.
    direct = Policy.of("allowlist", [entry for entry in settings.get("no", "").split(",") if "/" in entry])
    address = as_address(target.host)
    if address is not None and any(address in network for network in direct.networks):
        return None
    with suppress(ValueError):
        proxy = urlsplit(url if "://" in url else f"http://{url}")
        if proxy.scheme in ("http", "https") and proxy.hostname and proxy.port != 0:
            return proxy
    raise OSError("this machine's proxy setting is not an http:// or https:// URL")


def _dial_proxy(proxy: SplitResult) -> socket.socket:
    secure = proxy.scheme == "https"
    sock = _connect(proxy.hostname or "", proxy.port or (443 if secure else 80))
    return ssl.create_default_context().wrap_socket(sock, server_hostname=proxy.hostname) if secure else sock


def _credentials(proxy: SplitResult | None) -> list[Header]:
    if proxy is None or proxy.username is None:
        return []
    pair = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(pair.encode()))]


def _forward(
    client: Peer, request: h11.Request, sock: socket.socket, target: _Target, proxy: SplitResult | None
) -> None:
    server = Peer(sock, is_server=True)
    # The URL's host was checked, so it replaces whatever the Host header said.
    host = target.name if target.port == 80 else str(target)
    # With two ways to find a body's end, the next server might pick the other, and see a second request.
    chunked = any(name == b"transfer-encoding" for name, _ in request.headers)
    headers = [
        (b"Host", host.encode()),
        *end_to_end(request.headers.raw_items(), b"host", b"content-length" if chunked else b""),
        *_credentials(proxy),
        (b"Connection", b"close"),
    ]
    path = f"http://{host}{target.path}" if proxy else f"{target.path}"
    server.send(h11.Request(method=request.method, target=path, headers=headers))
    server.send_body(client.body())
    response = server.response()
    headers = end_to_end(response.headers.raw_items())
    client.send(h11.Response(status_code=response.status_code, reason=response.reason, headers=headers))
    client.send_body(server.body())


def _tunnel(client: Peer, server: socket.socket, target: _Target, proxy: SplitResult | None) -> None:
    for _ in client.body():
        pass
    greeting = b""
    if proxy:
        peer = Peer(server, is_server=True)
        headers = [(b"Host", str(target).encode()), *_credentials(proxy)]
        peer.send(h11.Request(method="CONNECT", target=str(target), headers=headers), h11.EndOfMessage())
        if not 200 <= (status := peer.response().status_code) < 300:
            raise OSError(f"this machine's proxy answered {status}")
        greeting = peer.state.trailing_data[0]
    client.send(h11.Response(status_code=200, reason=b"Connection established", headers=[]))
    client.sock.sendall(greeting)
    server.settimeout(None)
    server.sendall(client.state.trailing_data[0])
    _splice(client.sock, server)


def _splice(client: socket.socket, server: socket.socket) -> None:
    """Copy both ways. Either side may finish sending and still be answered."""
    moving = threading.Event()

    def pump(source: socket.socket, sink: socket.socket) -> None:
        try:
            while chunk := source.recv(CHUNK_BYTES):
                sink.sendall(chunk)
                moving.set()
            # A TLS socket's own method would stop decrypting what is still to come.
            socket.socket.shutdown(sink, socket.SHUT_WR)
        except (OSError, ValueError):
            hang_up(client, server)

    answers = threading.Thread(target=pump, args=(server, client), daemon=True)
    answers.start()
    pump(client, server)
    moving.set()
    while answers.is_alive() and moving.is_set():
        moving.clear()
        answers.join(LINGER_SECONDS)
    hang_up(client, server)
    answers.join()
