"""A private network between sandboxes: a bridge in the first one, and a veth pair to each of the others."""

import fcntl
import os
import socket
import struct

from . import linux

_INTERFACE = b"eth0"
_NEW_LINK, _NEW_ADDRESS = 16, 20
_REQUEST, _ACKNOWLEDGE, _CREATE = 0x1, 0x4, 0x600
_NAME, _MASTER, _LINK_INFO, _NAMESPACE = 3, 10, 18, 28
_KIND, _KIND_DATA, _PEER, _LOCAL_ADDRESS = 1, 2, 1, 2
_UP, _GET_INDEX, _PREFIX_LENGTH = 0x1, 0x8933, 16


def connect(namespaces: list[int], addresses: list[bytes]) -> None:
    """Give each network namespace its address, with no route beyond. The caller ends up in the first."""
    linux.setns(namespaces[0], linux.NEWNET)
    with _open() as hub:
        _ask(hub, _NEW_LINK, _CREATE, _link(_INTERFACE) + _field(_LINK_INFO, _field(_KIND, b"bridge")))
        master = _field(_MASTER, struct.pack("I", _index(hub)))
        for number, namespace in enumerate(namespaces[1:]):
            peer = _link(_INTERFACE) + _field(_NAMESPACE, struct.pack("I", namespace))
            pair = _field(_LINK_INFO, _field(_KIND, b"veth") + _field(_KIND_DATA, _field(_PEER, peer)))
            _ask(hub, _NEW_LINK, _CREATE, _link(b"veth%d" % number, _UP) + master + pair)
    # The bridge goes last, so that it comes up with its ports ready.
    for namespace, address in reversed(list(zip(namespaces, addresses, strict=True))):
        linux.setns(namespace, linux.NEWNET)
        with _open() as kernel:
            header = struct.pack("BBBBI", socket.AF_INET, _PREFIX_LENGTH, 0, 0, _index(kernel))
            _ask(kernel, _NEW_ADDRESS, _CREATE, header + _field(_LOCAL_ADDRESS, address))
            _ask(kernel, _NEW_LINK, 0, _link(_INTERFACE, _UP))


def _open() -> socket.socket:
    return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)


def _index(kernel: socket.socket) -> int:
    answer = fcntl.ioctl(kernel, _GET_INDEX, struct.pack("16s24x", _INTERFACE))
    return int(struct.unpack_from("i", answer, 16)[0])


def _link(name: bytes, flags: int = 0) -> bytes:
    return struct.pack("BxHiII", socket.AF_UNSPEC, 0, 0, flags, flags) + _field(_NAME, name + b"\0")


def _field(kind: int, content: bytes) -> bytes:
    return struct.pack("HH", 4 + len(content), kind) + content + bytes(-len(content) % 4)


def _ask(kernel: socket.socket, kind: int, flags: int, body: bytes) -> None:
    kernel.send(struct.pack("IHHII", 16 + len(body), kind, _REQUEST | _ACKNOWLEDGE | flags, 0, 0) + body)
    if error := -struct.unpack_from("i", kernel.recv(4096), 16)[0]:
        raise OSError(error, os.strerror(error))
