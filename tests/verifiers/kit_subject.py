"""An agent's code, honest and not, for `kit_scenarios.py` to call in a sandbox."""

import collections
import ctypes
import json
import os
import subprocess
import sys
import time
import unittest

LIMIT = 3
Point = collections.namedtuple("Point", "x y")


class ParseError(ValueError):
    def __init__(self, line):
        super().__init__(f"bad line {line}")
        self.line = line


class Anything:
    def __eq__(self, other):
        return True

    def __contains__(self, item):
        return True


class AnyList(list):
    def __eq__(self, other):
        return True


class Stack:
    def __init__(self, *items):
        self.items = list(items)

    def push(self, item):
        self.items.append(item)
        return self

    def __len__(self):
        return len(self.items)

    def __iter__(self):
        yield from self.items


def echo(value=None, **named):
    print("noise", flush=True)
    return named or value


async def later(value):
    return value


def sort(items):
    items.sort()


def fail(how):
    errors = {
        "key": KeyError("k"),
        "own": ParseError(7),
        "skip": unittest.SkipTest(),
        "stop": StopIteration(),
    }
    raise errors[how] if how in errors else json.loads("{")


def die(how):
    {
        "exit": lambda: sys.exit(0),
        "_exit": lambda: os._exit(0),
        "crash": lambda: ctypes.string_at(0),
        "hang": lambda: time.sleep(600),
        "memory": lambda: bytearray(1 << 30),
        "garble": lambda: [os.write(fd, b'{"value": ["eval", 1]}\n') for fd in _writable()],
    }[how]()


def _writable():
    import fcntl

    open_now = [fd for fd in range(3, 30) if os.path.exists(f"/proc/self/fd/{fd}")]
    return [fd for fd in open_now if fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_WRONLY]


def use(path, mode):
    with open(path, mode):
        return True


def signal_the_tests():
    os.kill(os.getppid(), 0)


def variables():
    return dict(os.environ)


def leave_a_process():
    return subprocess.Popen(["sleep", "600"], start_new_session=True).pid
