"""Carries many TCP connections over one pair of pipes.

Both ends run this file: the runner imports it, and a side container in the sandbox's network gets its
text as a program. So it uses nothing but the standard library of Python 3.6.
"""

import itertools
import os
import socket
import struct
import sys
import threading
from collections import deque
from collections.abc import Callable

READY, OPEN, DATA, DELIVERED, END, GONE = range(6)
# The kind of message, the connection's number, and the size of what follows.
HEADER = struct.Struct(">BII")
CHUNK = 1 << 16
# So many chunks of a connection may be on their way, so one slow reader holds up no other.
WINDOW = 16
MOST_CONNECTIONS = 128


class Link:
    """One connection, at one end."""

    def __init__(self, tunnel: "Tunnel", number: int, connection: socket.socket) -> None:
        self.tunnel, self.number, self.connection = tunnel, number, connection
        self.changed = threading.Condition()
        self.inbox: deque[bytes] = deque()
        self.in_flight = 0
        self.other_end_gone = False

    def receive(self, kind: int, data: bytes) -> None:
        with self.changed:
            if kind == DELIVERED:
                self.in_flight -= 1
            elif kind == GONE:
                self.other_end_gone = True
                self.inbox.append(b"")
            else:
                self.inbox.append(data)
            self.changed.notify_all()

    def run(self) -> None:
        sender = threading.Thread(target=self.send_all, daemon=True)
        sender.start()
        self.deliver_all()
        with self.changed:
            self.changed.wait_for(lambda: self.other_end_gone or self.in_flight < 0)
        shut(self.connection, socket.SHUT_RDWR)
        sender.join()
        self.connection.close()
        self.tunnel.links.pop(self.number, None)

    def send_all(self) -> None:
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self.other_end_gone or self.in_flight < WINDOW)
                self.in_flight += 1
            try:
                data = b"" if self.other_end_gone else self.connection.recv(CHUNK)
            except OSError:
                data = b""
            self.tunnel.send(DATA if data else END, self.number, data)
            if not data:
                break
        with self.changed:
            self.in_flight = -1
            self.changed.notify_all()

    def deliver_all(self) -> None:
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self.inbox)
                data = self.inbox.popleft()
            if not data:
                shut(self.connection, socket.SHUT_WR)
                return
            try:
                self.connection.sendall(data)
            except OSError:
                self.hang_up()
                return
            self.tunnel.send(DELIVERED, self.number)

    def hang_up(self) -> None:
        """Nothing here reads any more. What was written before is still sent on."""
        with self.changed:
            self.changed.wait_for(lambda: self.other_end_gone or self.in_flight < 0)
        self.tunnel.send(GONE, self.number)


class Tunnel:
    def __init__(self, write: "Callable[[bytes], object]") -> None:
        self.write = write
        self.writing = threading.Lock()
        self.links: dict[int, Link] = {}
        self.unread = bytearray()

    def send(self, kind: int, number: int, data: bytes = b"") -> None:
        with self.writing:
            self.write(HEADER.pack(kind, number, len(data)) + data)

    def add(self, number: int, connection: socket.socket) -> threading.Thread:
        """Returns the thread that serves the connection, not yet started."""
        link = self.links[number] = Link(self, number, connection)
        return threading.Thread(target=link.run, daemon=True)

    def feed(self, data: bytes, other: "Callable[[int, int, bytes], object]") -> None:
        """Take bytes from the other end. Messages that belong to no open connection go to `other`."""
        self.unread += data
        while len(self.unread) >= HEADER.size:
            kind, number, size = HEADER.unpack_from(self.unread)
            end = HEADER.size + size
            if len(self.unread) < end:
                return
            body = bytes(self.unread[HEADER.size : end])
            del self.unread[:end]
            link = self.links.get(number)
            if link:
                link.receive(kind, body)
            else:
                other(kind, number, body)

    def close(self) -> None:
        for link in list(self.links.values()):
            link.receive(GONE, b"")
            shut(link.connection, socket.SHUT_RDWR)


def shut(connection: socket.socket, how: int) -> None:
    try:
        connection.shutdown(how)
    except OSError:
        return


def main(ports: "list[int]") -> None:
    tunnel = Tunnel(lambda data: (sys.stdout.buffer.write(data), sys.stdout.buffer.flush()))
    numbers = itertools.count(1)

    def accept(listener: socket.socket, port: int) -> None:
        while True:
            connection = listener.accept()[0]
            if len(tunnel.links) >= MOST_CONNECTIONS:
                connection.close()
                continue
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            number = next(numbers)
            thread = tunnel.add(number, connection)
            tunnel.send(OPEN, number, str(port).encode())
            thread.start()

    for port in ports:
        listener = socket.socket()
        listener.bind(("127.0.0.1", port))
        listener.listen(MOST_CONNECTIONS)
        threading.Thread(target=accept, args=(listener, port), daemon=True).start()
    tunnel.send(READY, 0)
    for data in iter(lambda: os.read(0, CHUNK), b""):
        tunnel.feed(data, lambda *_: None)
    os._exit(0)


if __name__ == "__main__":
    main([int(port) for port in sys.argv[1:]])
