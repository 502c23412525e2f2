"""Runs `runner test` on the Agent SDK's real executable. Start it in a new network namespace."""

import fcntl
import json
import socket
import struct
import sys

from tests.support.cli import runner
from tests.support.model_server import Drop, Fail, Hang, ModelServer, Say

SIOCSIFFLAGS, IFF_UP = 0x8914, 1
SCRIPT = {
    "ask-direct": [Say(calls=[("mcp__agent__add", {"a": 1, "b": 2})]), "3"],
    "ask-delegate": [
        Say(calls=[("Agent", {"subagent_type": "clerk", "description": "sum", "prompt": "ask-clerk"})]),
        "7",
    ],
    "ask-clerk": [Say(calls=[("mcp__agent__add", {"a": 3, "b": 4})]), "seven"],
    "ask-crash": [Say(calls=[("mcp__agent__divide", {"a": 1, "b": 0})]), "sorry"],
    "ask-refused": [Fail(400, "scripted refusal")],
    "ask-forever": [Say(calls=[("mcp__agent__add", {"a": 0, "b": 0})])],
    "ask-cut": [Say("12", stop="length")],
    "ask-decline": [Say("No.", stop="refusal")],
    "ask-drop": [Drop()],
    "ask-hang": [Hang()],
    "ask-kill": [Say(calls=[("mcp__agent__end_process", {})])],
    "ask-plain": ["9"],
}


def model(asked):
    history = asked.history
    start = max(index for index, (kind, text) in enumerate(history) if kind == "user" and "ask-" in text)
    replies = SCRIPT[max(SCRIPT, key=history[start][1].rfind)]
    return replies[min(sum(kind == "result" for kind, _ in history[start:]), len(replies) - 1)]


def main():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    with ModelServer(model) as server:
        done = runner("test", "--output", "report.json", cwd=sys.argv[1], env=server.env())
    requests = [
        {"model": asked.body["model"], "system": asked.system, "tools": asked.tools, "key": asked.key}
        | {"inputs": asked.inputs}
        for asked in server.requests
    ]
    print(json.dumps({"output": done.stdout + done.stderr, "requests": requests}))


if __name__ == "__main__":
    main()
