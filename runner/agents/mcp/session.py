"""A session with one MCP server, through the `mcp` SDK and behind blocking calls."""

import asyncio
import logging
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from mcp import Client
from mcp.types import CallToolResult, Tool

from runner.agents.mcp.pipes import EXIT_SECONDS, Pipes
from runner.agents.mcp.transports import transport
from runner.bundle.config import McpServer
from runner.common.background import in_background
from runner.common.deadline import Deadline

# The SDK logs a traceback for failures that we report in our own words.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class SessionFailed(Exception):
    """The server could not be reached, or did not answer as the protocol requires."""


class McpSession:
    """Starts to connect when it is made, on a thread and an event loop of its own."""

    def __init__(self, server: McpServer, headers: Mapping[str, str], pipes: Pipes) -> None:
        self._pipes = pipes
        self._listed: Future[list[Tool]] = Future()
        self._listed.set_running_or_notify_cancel()
        self._loop, self._closing = asyncio.new_event_loop(), asyncio.Event()
        self._thread = in_background(lambda: self._run(transport(server, headers, pipes)))

    def tools(self, deadline: Deadline) -> list[Tool]:
        return deadline.wait(self._listed)

    def call(self, name: str, arguments: dict[str, Any], deadline: Deadline) -> CallToolResult:
        async def call() -> CallToolResult:
            try:
                return await self._client.call_tool(name, arguments)
            except Exception as error:
                raise self._failure(error) from None

        return deadline.wait(asyncio.run_coroutine_threadsafe(call(), self._loop))

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        with suppress(TimeoutError):
            self._thread.result(EXIT_SECONDS)
        self._pipes.close()

    def _run(self, connector: Any) -> None:
        async def until_closed() -> None:
            session = asyncio.create_task(self._keep_open(connector))
            await self._closing.wait()
            session.cancel()
            await asyncio.wait([session])

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(until_closed())

    async def _keep_open(self, connector: Any) -> None:
        try:
            # Not "auto", whose first request is one that older servers do not know.
            async with Client(connector, mode="legacy", cache=None) as self._client:
                page = await self._client.list_tools() if self._client.server_capabilities.tools else None
                tools = list(page.tools) if page else []
                while page and page.next_cursor:
                    page = await self._client.list_tools(cursor=page.next_cursor)
                    tools += page.tools
                self._listed.set_result(tools)
                await self._closing.wait()
        except Exception as error:
            if not self._listed.done():
                self._listed.set_exception(self._failure(error))

    def _failure(self, error: BaseException) -> Exception:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        return self._pipes.fault or SessionFailed(str(error) or type(error).__name__)
