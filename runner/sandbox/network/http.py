"""HTTP/1.1 over a socket that a back end handed us, with h11 doing the parsing."""

import socket
from collections.abc import Iterable, Iterator
from contextlib import suppress

import h11

CHUNK_BYTES = 1 << 18
Header = tuple[bytes, bytes]

# They describe one connection, and are never passed on to the next.
_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-connection proxy-authorization proxy-authenticate te upgrade expect".split()
)


def end_to_end(headers: Iterable[Header], *also_drop: bytes) -> list[Header]:
    return [header for header in headers if header[0].lower() not in (*_HOP_BY_HOP, *also_drop)]


def hang_up(*sockets: socket.socket) -> None:
    """Wake whatever is blocked on them. Closing is left to their owners."""
    for sock in sockets:
        with suppress(OSError):
            # A TLS socket's own method turns encryption off first, under whoever is still writing.
            socket.socket.shutdown(sock, socket.SHUT_RDWR)


class Peer:
    """The other end of a connection. Its methods raise OSError or h11.ProtocolError."""

    def __init__(self, sock: socket.socket, *, is_server: bool = False) -> None:
        self.sock = sock
        self.state = h11.Connection(h11.CLIENT if is_server else h11.SERVER)

    def receive(self) -> object:
        while (event := self.state.next_event()) is h11.NEED_DATA:
            self.state.receive_data(self.sock.recv(CHUNK_BYTES))
        return event

    def send(self, *events: h11.Event) -> None:
        self.sock.sendall(b"".join(self.state.send(event) or b"" for event in events))

    def requests(self) -> Iterator[h11.Request]:
        """A client's requests, for as long as each is read and answered in full."""
        while isinstance(request := self.receive(), h11.Request):
            yield request
            if self.state.our_state is not h11.DONE or self.state.their_state is not h11.DONE:
                return
            self.state.start_next_cycle()

    def response(self) -> h11.Response:
        while isinstance(event := self.receive(), h11.InformationalResponse):
            pass
        if not isinstance(event, h11.Response):
            raise ConnectionError("the server hung up without an answer")
        return event

    def body(self) -> Iterator[bytes]:
        if self.state.they_are_waiting_for_100_continue:
            self.send(h11.InformationalResponse(status_code=100, headers=[]))
        while isinstance(event := self.receive(), h11.Data):
            yield bytes(event.data)

    def send_body(self, chunks: Iterable[bytes]) -> None:
        for chunk in chunks:
            self.send(h11.Data(data=chunk))
        self.send(h11.EndOfMessage())

    def answer(self, status: int, body: bytes, headers: Iterable[Header], reason: bytes = b"") -> None:
        """Send a whole response. Its body is left out if the request was a HEAD."""
        length = (b"Content-Length", str(len(body)).encode())
        self.send(h11.Response(status_code=status, reason=reason, headers=[*headers, length]))
        with suppress(h11.LocalProtocolError):
            self.send_body([body])
