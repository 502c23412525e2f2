"""One command's output on its way from the engine, with the wrapper's own two lines taken out."""

import re
import shlex
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from runner.sandbox.docker.containers import scripts
from runner.sandbox.docker.engine.stream import STDOUT, Stream
from runner.sandbox.protocol import Command

# Linux refuses a variable of over 128 KiB.
LONGEST_VARIABLE = 100_000
_LONGEST_NOTE = 80
_LONGEST_REASON = 1000
# The engine copies the two outputs apart, so errors can overtake the wrapper's first line.
_MOST_EARLY_ERRORS = 16 << 20


class ProcessStart(NamedTuple):
    """When a process began: clock ticks since boot, and its pid to settle a tie."""

    tick: int
    pid: int


class ExitReport(NamedTuple):
    code: int
    memory_kills: int
    left_processes: int
    edited_hosts: int
    has_shm_files: int


def new_mark() -> str:
    # Text seldom ends in this control character, so output is seldom held back as a possible mark.
    return f"\x1e{uuid.uuid4().hex}"


def wrap(
    argv: Sequence[str], env: Mapping[str, str], mark: str, *, errors_apart: bool
) -> tuple[list[str], dict[str, str]]:
    """The arguments and variables that run `argv` under the wrapper."""
    # Some shells drop variables whose names they could not spell.
    odd = [f"{name}={value}" for name, value in env.items() if not re.fullmatch(r"[A-Za-z_]\w*", name)]
    argv = ["env", *odd, *argv] if odd else argv
    # Kept out of the wrapper's command line, where `pgrep -f` would take it for the command itself.
    hidden, shown = f"set -- {shlex.join(argv)}", []
    if len(hidden.encode(errors="replace")) > LONGEST_VARIABLE:
        hidden, shown = "", list(argv)
    setup = f"unset {scripts.MARKER}; _mark={mark} _errors={3 if errors_apart else 1}; {hidden}"
    script = f"{setup}\n{scripts.WRAPPER}"
    return [scripts.SHELL, "-c", f'eval "${scripts.MARKER}"', "sh", *shown], {**env, scripts.MARKER: script}


class OutputParser:
    """Splits output into what the command printed and the numbers on the wrapper's lines."""

    def __init__(self, mark: str) -> None:
        self._mark = mark.encode()
        self._line = re.compile(re.escape(self._mark) + rb"((?: \d{1,20}){2,5})\n")
        self._held = b""
        self.start: ProcessStart | None = None
        self.report: ExitReport | None = None

    def feed(self, data: bytes) -> bytes:
        """The part that is surely the command's. What follows the wrapper's last line is dropped."""
        data, self._held, printed = self._held + data, b"", b""
        while not self.report and (line := self._line.search(data)):
            printed, data = printed + data[: line.start()], data[line.end() :]
            numbers = [int(number) for number in line[1].split()]
            if len(numbers) == len(ExitReport._fields):
                self.report = ExitReport(*numbers)
            elif not self.start:
                self.start = ProcessStart(tick=numbers[1], pid=numbers[0])
        if self.report:
            return printed
        at = data.rfind(self._mark[:1], -len(self._mark) - _LONGEST_NOTE)
        if at >= 0 and self._mark.startswith(data[at : at + len(self._mark)]):
            data, self._held = data[:at], data[at:]
        return printed + data

    def rest(self) -> bytes:
        rest, self._held = self._held, b""
        return rest


class RunningCommand:
    def __init__(self, exec_id: str, stream: Stream, mark: str, command: Command) -> None:
        self.id, self.stream, self.by_agent = exec_id, stream, command.by_agent
        self.parser = OutputParser(mark)
        self._error_parser = OutputParser(mark) if command.error_output else self.parser
        self._output, self._error_output = command.output, command.error_output or command.output
        self.hung_up = False
        # How its output began. If it never started, that is the engine's reason.
        self.opening = b""
        # Read from standard output and standard error, and not yet passed on.
        self._printed = self._errors = b""

    @property
    def finished(self) -> bool:
        return self.hung_up or bool(self.parser.report and self._error_parser.report)

    def await_start(self, seconds: float) -> None:
        """Wait for the wrapper's first line. A missing or replaced shell never sends it."""
        deadline = time.monotonic() + seconds
        with suppress(TimeoutError):
            while not (self.parser.start or self.finished or len(self._printed) > LONGEST_VARIABLE):
                if len(self._errors) > _MOST_EARLY_ERRORS:
                    return
                self._read(deadline)

    def relay(self, seconds: float) -> bool:
        """Pass output on. False if the command is still running after `seconds`."""
        deadline = time.monotonic() + seconds
        while True:
            for data, output in ((self._printed, self._output), (self._errors, self._error_output)):
                if data and output:
                    output(data)
            self._printed = self._errors = b""
            if self.finished:
                return True
            try:
                self._read(deadline)
            except TimeoutError:
                return False

    def drain(self) -> None:
        """Throw away what is printed from now on, so that nothing blocks on a full pipe."""
        while self.stream.read():
            pass
        self.stream.close()

    def _read(self, deadline: float) -> None:
        if not (piece := self.stream.read(deadline)):
            self.hung_up = True
            self._printed += self.parser.rest()
            self._errors += self._error_parser.rest()
            return
        channel, data = piece
        self.opening += data[: _LONGEST_REASON - len(self.opening)]
        if channel == STDOUT or self._error_parser is self.parser:
            self._printed += self.parser.feed(data)
        else:
            self._errors += self._error_parser.feed(data)
