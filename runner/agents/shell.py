"""Commands and files in the sandbox, for agents that run on the host. All act as the agent's user."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from runner.agents.protocol import Assignment
from runner.common import limits
from runner.common.errors import AgentError
from runner.common.limits import MIB

# Linux refuses a longer argument.
LONGEST_COMMAND = 128 * 1024 - 1
FILE_SECONDS = 60
BASHRC_SECONDS = 30
# Prints the path of bash, then the variables without the start-up files and with them, each part ended by
# an empty field. Only an interactive shell gets past the guard with which most such files begin.
_READ_BASHRC = r"""
list='for name in $(compgen -e); do printf "%s=%s\0" "$name" "${!name}"; done'
printf '%s\0\0' "$BASH"; eval "$list"; printf '\0'
"$BASH" +m -ic "unset HISTFILE; { $list; printf '\0'; } >&97" 97>&1 </dev/null >/dev/null 2>&1
exit 0
"""
# What describes one shell, and must not be handed to the next.
_OF_ONE_SHELL = {"_", "PWD", "OLDPWD", "SHLVL", "PS1"}


class FileFailed(OSError):
    """A file in the sandbox could not be read or written."""


@dataclass(frozen=True)
class CommandResult:
    exit_code: int
    # Standard output and error together.
    output: str
    timed_out: bool = False
    out_of_memory: bool = False


class HeadAndTail:
    """The start and the end of a stream of any length."""

    def __init__(self, most: int) -> None:
        self._half, self._size = most // 2, 0
        self._head, self._tail = bytearray(), bytearray()

    def write(self, chunk: bytes) -> None:
        self._size += len(chunk)
        room = self._half - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[: -self._half]

    def text(self) -> str:
        dropped = self._size - len(self._head) - len(self._tail)
        note = f"\n[{dropped:,} bytes left out here]\n" if dropped else ""
        return (self._head + note.encode() + self._tail).decode(errors="replace")


def cut_in_the_middle(text: str, most_bytes: int) -> str:
    kept = HeadAndTail(most_bytes)
    kept.write(text.encode(errors="replace"))
    return kept.text()


def _check_words(words: Sequence[str]) -> None:
    if any("\0" in word or len(word.encode()) > LONGEST_COMMAND for word in words):
        raise ValueError("a command or path must be under 128 KiB and hold no NUL. Write it to a file")


class Shell:
    """Runs bash in a step's sandbox. Raises ValueError for what cannot be passed to a program."""

    def __init__(self, assignment: Assignment, most_output: int) -> None:
        """Reads the image's .bashrc. Raises AgentError if bash cannot run: any agent would score 0."""
        self._assignment, self._most_output = assignment, most_output
        # By its path, since .bashrc may set a PATH that lacks it.
        self.bash = "bash"
        # The variables that .bashrc sets.
        self.env: dict[str, str] = {}
        self.notes: list[str] = []
        self._read_bashrc()

    def fork(self, assignment: Assignment) -> "Shell":
        """The same shell for a fork of the step, which must not read a .bashrc that has changed since."""
        twin = copy.copy(self)
        twin._assignment, twin.notes = assignment, list(self.notes)
        return twin

    def _read_bashrc(self) -> None:
        assignment, output = self._assignment, HeadAndTail(4 * MIB)
        timeout = min(BASHRC_SECONDS, (assignment.seconds_left() or math.inf) / 4)
        ended = assignment.run(["bash", "-c", _READ_BASHRC], timeout=max(2, timeout), output=output.write)
        # In a later step, the agent itself may have broken it.
        if ended.code and not ended.timed_out and assignment.is_first_step:
            said = output.text().strip() or f"exit code {ended.code}"
            raise AgentError(
                f"The agent's commands need bash, which does not run in this image: {said}. "
                "Install it in the task's Dockerfile."
            )
        parts = output.text().split("\0\0")
        if len(parts) < 4:
            self.notes.append("The image's .bashrc did not run to its end, so its variables were not set.")
            return
        before, after = (set(part.split("\0")) for part in parts[1:3])
        changed = (entry.partition("=") for entry in after - before)
        self.env = {name: value for name, _, value in changed if name not in _OF_ONE_SHELL}
        self.bash = parts[0].rpartition("\n")[2]

    def run(self, command: str, *, timeout: float | None = None) -> CommandResult:
        return self._run(command, (), self.env, b"", timeout)

    def _run(
        self,
        command: str,
        arguments: Sequence[str],
        env: Mapping[str, str],
        stdin: bytes,
        timeout: float | None,
    ) -> CommandResult:
        _check_words([command, *arguments])
        output = HeadAndTail(self._most_output)
        argv = [self.bash, "-c", command, "bash", *arguments]
        ended = self._assignment.run(argv, env=env, stdin=stdin, timeout=timeout, output=output.write)
        return CommandResult(ended.code, output.text(), ended.timed_out, ended.out_of_memory)

    def read(self, path: str, first_line: int = 1, lines: int | None = None) -> str:
        command = 'cat < "$1"' if (first_line, lines) == (1, None) else 'sed -n "$2" < "$1"'
        last = first_line + lines - 1 if lines else None
        return self._on_file(command, [path, f"{first_line},{last}p;{last}q" if last else f"{first_line},$p"])

    def read_bytes(self, path: str) -> bytes:
        _check_words([path])
        limit, content, said = limits.ARTIFACT_BYTES, bytearray(), HeadAndTail(4096)
        argv = [self.bash, "-c", f'head -c {limit.value + 1} < "$1"', "bash", path]
        ended = self._assignment.run(
            argv, timeout=FILE_SECONDS, output=content.extend, error_output=said.write
        )
        if ended.code or ended.timed_out:
            raise FileFailed(said.text().strip() or f"{path} did not answer, so it may be a pipe")
        if len(content) > limit.value:
            raise FileFailed(limit.refusal(path))
        return bytes(content)

    def write(self, path: str, content: bytes) -> None:
        self._on_file(
            '[[ $1 != ?*/* || -d ${1%/*} ]] || mkdir -p -- "${1%/*}" && cat > "$1"', [path], content
        )

    def _on_file(self, command: str, arguments: Sequence[str], stdin: bytes = b"") -> str:
        done = self._run(command, arguments, {}, stdin, FILE_SECONDS)
        if done.exit_code or done.timed_out:
            raise FileFailed(done.output.strip() or f"{arguments[0]} did not answer, so it may be a pipe")
        return done.output
