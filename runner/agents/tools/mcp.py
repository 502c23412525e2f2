"""The tools of a task's MCP servers, as tools of the loop."""

from functools import partial
from typing import Any

from runner.agents.loop import Tool, ToolError
from runner.agents.mcp.servers import McpServers
from runner.agents.shell import HeadAndTail
from runner.agents.tools.sandbox import MOST_OUTPUT
from runner.common.deadline import Deadline


def mcp_tools(servers: McpServers) -> list[Tool]:
    def run(name: str, arguments: dict[str, Any], _: Deadline) -> str:
        result, kept = servers.call(name, arguments), HeadAndTail(MOST_OUTPUT)
        kept.write(result.text.encode(errors="replace"))
        if result.is_error:
            raise ToolError(kept.text())
        return kept.text() or "[no output]"

    return [
        Tool(tool.name, tool.description, tool.parameters, partial(run, tool.name)) for tool in servers.tools
    ]
