"""What a sandbox's programs may ask of the kernel: a set of capabilities and a system call filter."""

import ctypes
import errno
import socket
import struct

from . import linux
from .transfer import ID_COUNT

# Docker's default set, without NET_RAW and MKNOD.
CAPABILITIES = 0xA00405FB

_ARCHITECTURES = (0xC000003E, 0x40000003, 0xC00000B7)
_X86_64, _I386, _ARM64 = range(3)
# Each call's number on x86-64, i386 and arm64.
_REFUSED = {
    "mount": (165, 21, 40),
    "umount": (None, 22, None),
    "umount2": (166, 52, 39),
    "pivot_root": (155, 217, 41),
    "setns": (308, 346, 268),
    "add_key": (248, 286, 217),
    "request_key": (249, 287, 218),
    "keyctl": (250, 288, 219),
    "bpf": (321, 357, 280),
    "perf_event_open": (298, 336, 241),
    "userfaultfd": (323, 374, 282),
    "syslog": (103, 103, 116),
    "open_by_handle_at": (304, 342, 265),
}
# io_uring and the newer mount calls have the same numbers everywhere.
_REFUSED_EVERYWHERE = (*range(425, 434), 442, 467)
_CLONE, _UNSHARE, _PRLIMIT = (56, 120, 220), (272, 310, 97), (302, 340, 261)
_SOCKET, _IOCTL = (41, 359, 198), (16, 54, 29)
_CHOWNS = ((92, 93, 94, 260), (16, 95, 182, 198, 207, 212, 298), (54, 55))
# Of those, `fchownat`, which has the owner one argument later.
_CHOWN_AT = (260, 298, 54)
_UNCHANGED_ID = 0xFFFFFFFF
_CLONE3, _I386_SOCKETCALL, _X32_CALLS = 435, 102, 0x40000000
_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)
_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C
_EQUALS, _AT_LEAST, _HAS_BITS = 0x15, 0x35, 0x45

Program = list[bytes]


def _step(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> Program:
    return [struct.pack("HBBI", code, skip_if_true, skip_if_false, value)]


def _load(offset: int) -> Program:
    return _step(0x20, offset)


def _argument(index: int, high: bool = False) -> Program:
    return _load(16 + 8 * index + 4 * high)


def _answer(error: int) -> Program:
    return _step(0x06, 0x50000 | error)


def _when(value: int, then: Program, test: int = _EQUALS) -> Program:
    return _step(test, value, 0, len(then)) + then


_ALLOW, _REFUSE = _step(0x06, 0x7FFF0000), _answer(errno.EPERM)


def _ignore_unmapped(owner_argument: int) -> Program:
    """Make `chown` to an id that a sandbox lacks do nothing. As root, tar would fail on such an owner."""
    too_large = _when(ID_COUNT, _answer(0), _AT_LEAST)
    check = _step(_EQUALS, _UNCHANGED_ID, len(too_large)) + too_large
    return _argument(owner_argument) + check + _argument(owner_argument + 1) + check + _ALLOW


def _rules(column: int, fake_chown: bool) -> Program:
    no_user_namespace = _argument(0) + _when(linux.NEWUSER, _REFUSE, _HAS_BITS) + _ALLOW
    families = [step for family in _FAMILIES for step in _when(family, _ALLOW)]
    # Changing another process's limits could cripple init, which the kernel takes for the same user.
    only_reading = _argument(2) + _when(0, _argument(2, high=True) + _when(0, _ALLOW))
    rules = {
        _CLONE[column]: no_user_namespace,
        _UNSHARE[column]: no_user_namespace,
        # Its flags are out of a filter's sight. The C library falls back to `clone`.
        _CLONE3: _answer(errno.ENOSYS),
        _SOCKET[column]: _argument(0) + families + _answer(errno.EAFNOSUPPORT),
        _PRLIMIT[column]: _argument(0) + _when(0, _ALLOW) + only_reading + _REFUSE,
        _IOCTL[column]: _argument(1) + _when(_TIOCSTI, _REFUSE) + _when(_TIOCLINUX, _REFUSE) + _ALLOW,
    }
    if column == _I386:
        rules[_I386_SOCKETCALL] = _argument(0) + _when(1, _REFUSE) + _ALLOW
    for number in (*(numbers[column] for numbers in _REFUSED.values()), *_REFUSED_EVERYWHERE):
        if number is not None:
            rules[number] = _REFUSE
    if column != _I386:
        # An init mounts one sandbox after another, and a filter for each would be slow to install.
        high, low = divmod(linux.KEY, 1 << 32)
        with_key = _argument(5) + _when(low, _argument(5, high=True) + _when(high, _ALLOW)) + _REFUSE
        rules |= dict.fromkeys(linux.KEYED_CALLS, with_key)
    for number in _CHOWNS[column]:
        rules[number] = (
            _answer(0) if fake_chown else _ignore_unmapped(2 if number == _CHOWN_AT[column] else 1)
        )
    return _load(0) + _when(_X32_CALLS, _answer(errno.ENOSYS), _AT_LEAST) + _search(sorted(rules.items()))


def _search(rules: list[tuple[int, Program]]) -> Program:
    """Find a call's rule by halves. On installing a filter, the kernel runs it for every call there is."""
    if len(rules) <= 3:
        return [step for number, rule in rules for step in _when(number, rule)] + _ALLOW
    middle = len(rules) // 2
    return _when(rules[middle][0], _search(rules[middle:]), _AT_LEAST) + _search(rules[:middle])


def build_filter(*, fake_chown: bool) -> bytes:
    """The system call filter. With a single id, `chown` must seem to work or no package installs."""
    program = _load(4)
    for column in (_X86_64, _I386) if linux.MACHINE == "x86_64" else (_ARM64,):
        program += _when(_ARCHITECTURES[column], _rules(column, fake_chown))
    return b"".join(program + _answer(errno.ENOSYS))


def drop_capabilities() -> None:
    """Limit the capabilities of every later `exec`. Until then, a process keeps its own."""
    for capability in range(int(linux.read_file("/proc/sys/kernel/cap_last_cap")) + 1):
        if not CAPABILITIES >> capability & 1:
            linux.prctl(linux.DROP_BOUNDING, capability)


def filter_calls(call_filter: bytes) -> None:
    """Install the filter. `no_new_privs` stays off for `sudo`, which gains only CAPABILITIES."""
    steps = ctypes.create_string_buffer(call_filter)
    linux.prctl(linux.SET_SECCOMP, 2, struct.pack("HP", len(call_filter) // 8, ctypes.addressof(steps)))
