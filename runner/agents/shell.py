"""Commands and files in the sandbox, for agents that run on the host. All act as the agent's user."""

from collections.abc import Sequence
from dataclasses import dataclass

from runner.agents.protocol import Assignment
from runner.common.errors import AgentError

# Linux refuses a longer argument.
LONGEST_COMMAND = 128 * 1024 - 1
FILE_SECONDS = 60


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


class Shell:
    """Runs bash in a step's sandbox. Raises ValueError for what cannot be passed to a program."""

    def __init__(self, assignment: Assignment, most_output: int) -> None:
        self._assignment, self._most_output = assignment, most_output

    def run(
        self, command: str, *, arguments: Sequence[str] = (), stdin: bytes = b"", timeout: float | None = None
    ) -> CommandResult:
        for word in (command, *arguments):
            if "\0" in word or len(word.encode()) > LONGEST_COMMAND:
                raise ValueError(
                    "a command or path must be under 128 KiB and hold no NUL. Write it to a file"
                )
        output = HeadAndTail(self._most_output)
        argv = ["bash", "-c", command, "bash", *arguments]
        ended = self._assignment.run(argv, stdin=stdin, timeout=timeout, output=output.write)
        return CommandResult(ended.code, output.text(), ended.timed_out, ended.out_of_memory)

    def check(self) -> None:
        """Raise AgentError if bash does not run in the image, where any agent would score 0."""
        done = self.run(":")
        if done.exit_code and not done.timed_out:
            said = done.output.strip() or f"exit code {done.exit_code}"
            raise AgentError(
                f"The agent's commands need bash, which does not run in this image: {said}. "
                "Install it in the task's Dockerfile."
            )

    def read(self, path: str, first_line: int = 1, lines: int | None = None) -> str:
        command = 'cat < "$1"' if (first_line, lines) == (1, None) else 'sed -n "$2" < "$1"'
        last = first_line + lines - 1 if lines else None
        return self._on_file(command, [path, f"{first_line},{last}p;{last}q" if last else f"{first_line},$p"])

    def write(self, path: str, content: bytes) -> None:
        self._on_file(
            '[[ $1 != ?*/* || -d ${1%/*} ]] || mkdir -p -- "${1%/*}" && cat > "$1"', [path], content
        )

    def _on_file(self, command: str, arguments: Sequence[str], stdin: bytes = b"") -> str:
        done = self.run(command, arguments=arguments, stdin=stdin, timeout=FILE_SECONDS)
        if done.exit_code or done.timed_out:
            raise FileFailed(done.output.strip() or f"{arguments[0]} did not answer, so it may be a pipe")
        return done.output
