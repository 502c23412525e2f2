"""The tools of all of a task's MCP servers, for one step. The SDK is loaded only if the task has any."""

import json
import math
import re
import time
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from runner.agents.mcp.pipes import Pipes
from runner.agents.protocol import Assignment
from runner.agents.shell import Shell
from runner.bundle.config import McpServer
from runner.bundle.templates import resolve_headers
from runner.common.deadline import Deadline, OutOfTime
from runner.common.errors import AgentError

if TYPE_CHECKING:
    from mcp.types import CallToolResult, Tool

    from runner.agents.mcp.session import McpSession

# How long a server has to list its tools, and for how much of that its port may be closed.
START_SECONDS, LISTEN_SECONDS = 60, 30
# Providers take no longer name for a tool.
LONGEST_NAME = 64


@dataclass(frozen=True)
class McpTool:
    """A tool of one of the task's MCP servers."""

    # mcp__SERVER__TOOL, in the characters that providers allow.
    name: str
    description: str
    # The JSON Schema of its arguments.
    parameters: dict[str, Any]
    server: str


@dataclass(frozen=True)
class McpResult:
    """What a tool gave back. In `text`, an image or other binary content is named and not included."""

    text: str
    is_error: bool = False
    # The result as JSON values, if the server also gives it so.
    structured: Any = None


class McpServers:
    """Connected for the length of a `with` block. Any thread may make a call."""

    def __init__(self, assignment: Assignment, shell: Shell) -> None:
        self._assignment, self._shell = assignment, shell
        self.deadline = Deadline(assignment.deadline, assignment.cancel)
        self._sessions = ExitStack()
        # Each tool, with its session and the name that its server knows it by.
        self._tools: dict[str, tuple[McpTool, McpSession, str]] = {}
        self.notes: list[str] = []

    def __enter__(self) -> Self:
        """Raises AgentError if a server does not start and no agent can have broken it."""
        with self._sessions:
            for server in self._assignment.task.environment.mcp_servers:
                self._start(server)
            self._sessions = self._sessions.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._sessions.close()

    @property
    def tools(self) -> list[McpTool]:
        return [tool for tool, _, _ in self._tools.values()]

    def call(self, name: str, arguments: dict[str, Any]) -> McpResult:
        if name not in self._tools:
            return McpResult(
                f"unknown tool {name!r}. The tools are: {', '.join(self._tools) or 'none'}", True
            )
        from runner.agents.mcp.session import SessionFailed

        tool, session, own_name = self._tools[name]
        try:
            return _result(session.call(own_name, arguments, self.deadline))
        except SessionFailed as error:
            self.deadline.check()
            failed = f"A call to the MCP server {tool.server} failed: "
            if not any(note.startswith(failed) for note in self.notes):
                self.notes.append(f"{failed}{error}"[:500])
            return McpResult(f"{failed}{error}", True)

    def _start(self, server: McpServer) -> None:
        from runner.agents.mcp.session import McpSession, SessionFailed

        assignment, began = self._assignment, time.monotonic()
        headers = resolve_headers(server.headers, assignment.host_variables)
        deadline = Deadline(min(began + START_SECONDS, assignment.deadline or math.inf), assignment.cancel)
        while True:
            pipes = Pipes(assignment, self._shell)
            with ExitStack() as attempt:
                session = McpSession(server, headers, pipes)
                attempt.callback(session.close)
                try:
                    for tool in session.tools(deadline):
                        self._add(server, session, tool)
                    self._sessions.push(attempt.pop_all())
                    return
                except (SessionFailed, OutOfTime) as error:
                    cause = str(error) or f"no answer in {time.monotonic() - began:.0f} s"
            # An entrypoint or a compose service may still be starting it.
            waited = time.monotonic() - began
            if server.transport == "stdio" or waited > LISTEN_SECONDS or (deadline.seconds_left or 0) < 1:
                break
            assignment.cancel.sleep(0.5)
        failure = f"The MCP server {server.name} did not start: {cause.rstrip('.')}. Check it in task.toml."
        failure += f" Its last output:\n{pipes.errors}" if pipes.errors else ""
        if assignment.is_first_step:
            raise AgentError(failure)
        self.notes.append(failure)

    def _add(self, server: McpServer, session: "McpSession", tool: "Tool") -> None:
        name = whole = re.sub(r"[^A-Za-z0-9_-]", "_", f"mcp__{server.name}__{tool.name}")[:LONGEST_NAME]
        number = 1
        while name in self._tools:
            number += 1
            name = f"{whole[: LONGEST_NAME - 1 - len(str(number))]}_{number}"
        parameters = {"type": "object", "properties": {}, **tool.input_schema}
        described = McpTool(name, tool.description or tool.name, parameters, server.name)
        self._tools[name] = (described, session, tool.name)


def _result(result: "CallToolResult") -> McpResult:
    parts = []
    for block in result.content:
        if block.type == "text":
            parts.append(block.text)
        elif block.type == "resource":
            parts.append(getattr(block.resource, "text", f"[binary resource {block.resource.uri}]"))
        else:
            parts.append(f"[resource {block.uri}]" if block.type == "resource_link" else f"[{block.type}]")
    structured = result.structured_content
    if not parts and structured is not None:
        parts.append(json.dumps(structured, ensure_ascii=False))
    return McpResult("\n".join(parts), result.is_error, structured)
