"""The tools with which a model works in the sandbox: our three, and those of the task's MCP servers."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from runner.agents.loop import Tool, ToolError
from runner.agents.mcp.servers import McpServers
from runner.agents.shell import CommandResult, FileFailed, Shell, cut_in_the_middle
from runner.common.deadline import Deadline

MOST_OUTPUT = 30_000


class ToolArguments(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Bash(ToolArguments):
    """Run a command in a new bash shell, in the task's working directory, and get its output.

    Files persist between calls, but `cd` and variables do not. Put a server in the background with `&`
    and it keeps running. Long output is cut in the middle.
    """

    command: str
    timeout: float = Field(120, gt=0, le=86_400, description="Seconds after which the command is ended.")


class ReadFile(ToolArguments):
    """Read a text file. A long one is cut in the middle: read it in parts."""

    path: str
    first_line: int = Field(1, ge=1)
    lines: int = Field(0, ge=0, description="How many lines to read. 0 is all.")


class WriteFile(ToolArguments):
    """Write a text file, replacing any that is there and making its folders."""

    path: str
    content: str


Given = TypeVar("Given", bound=ToolArguments)


def command_report(done: CommandResult, timeout: float) -> str:
    """What a model is told of its command."""
    notes = [f"[ended after {timeout:g} s, with all that it started]"] if done.timed_out else []
    notes += ["[a process was killed for lack of memory]"] if done.out_of_memory else []
    notes += [f"[exit code {done.exit_code}]"] if done.exit_code and not done.timed_out else []
    return "\n".join(filter(None, [done.output, *notes])) or "[no output]"


def sandbox_tools(shell: Callable[[], Shell]) -> list[Tool]:
    """The three tools. `shell` gives the current step's, since a conversation may span containers."""

    def bash(given: Bash) -> str:
        return command_report(shell().run(given.command, timeout=given.timeout), given.timeout)

    def read_file(given: ReadFile) -> str:
        return shell().read(given.path, given.first_line, given.lines or None) or "[nothing]"

    def write_file(given: WriteFile) -> str:
        shell().write(given.path, given.content.encode())
        return f"Wrote {given.path}."

    return [_tool(Bash, bash), _tool(ReadFile, read_file), _tool(WriteFile, write_file)]


def mcp_tools(servers: McpServers) -> list[Tool]:
    def run(name: str, arguments: dict[str, Any], _: Deadline) -> str:
        result = servers.call(name, arguments)
        text = cut_in_the_middle(result.text, MOST_OUTPUT)
        if result.is_error:
            raise ToolError(text)
        return text or "[no output]"

    return [Tool(one.name, one.description, one.parameters, partial(run, one.name)) for one in servers.tools]


def _tool(shape: type[Given], work: Callable[[Given], str]) -> Tool:
    def run(arguments: dict[str, Any], deadline: Deadline) -> str:
        try:
            return work(shape.model_validate(arguments))
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
            raise ToolError("; ".join(faults)) from None
        except (ValueError, FileFailed) as error:
            raise ToolError(str(error)) from None

    schema = _schema(shape)
    parameters = {key: schema[key] for key in ("type", "properties", "required")}
    return Tool(work.__name__, " ".join(schema["description"].split()), parameters, run)


@cache
def _schema(shape: type[ToolArguments]) -> dict[str, Any]:
    return shape.model_json_schema()
