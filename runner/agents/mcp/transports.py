"""The `mcp` SDK's three transports, led into the sandbox."""

import asyncio
import socket
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from anyio.streams.buffered import BufferedByteReceiveStream
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from runner.agents.mcp.pipes import Pipes
from runner.bundle.config import McpServer
from runner.common.limits import MIB

LONGEST_MESSAGE = 64 * MIB


def transport(server: McpServer, headers: Mapping[str, str], pipes: Pipes) -> Any:
    """What the SDK's `Client` connects with."""
    return _stdio(server, pipes) if server.transport == "stdio" else _http(server, headers, pipes)


@asynccontextmanager
async def _stdio(server: McpServer, pipes: Pipes) -> AsyncIterator[Any]:
    """A message on each line. The SDK's own client could only start the program on the host."""
    ours, theirs = socket.socketpair()
    pipes.to_program([server.command or "", *server.args], theirs)
    to_client, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()
    ended = (
        anyio.IncompleteRead,
        anyio.DelimiterNotFound,
        anyio.BrokenResourceError,
        anyio.ClosedResourceError,
    )

    async def receive() -> None:
        lines = BufferedByteReceiveStream(stream)
        with to_client, suppress(*ended):
            while True:
                line = await lines.receive_until(b"\n", LONGEST_MESSAGE)
                # Some servers print a banner or a log among their messages.
                with suppress(ValueError):
                    message = jsonrpc_message_adapter.validate_json(line, by_name=False)
                    await to_client.send(SessionMessage(message))

    async def send() -> None:
        with from_client, suppress(*ended):
            async for one in from_client:
                await stream.send(
                    f"{one.message.model_dump_json(by_alias=True, exclude_unset=True)}\n".encode()
                )

    with to_client, incoming, outgoing, from_client:
        async with (
            await anyio.abc.UNIXSocketStream.from_socket(ours) as stream,
            anyio.create_task_group() as tasks,
        ):
            tasks.start_soon(receive)
            tasks.start_soon(send)
            yield incoming, outgoing
            tasks.cancel_scope.cancel()


@asynccontextmanager
async def _http(server: McpServer, headers: Mapping[str, str], pipes: Pipes) -> AsyncIterator[Any]:
    """Every request goes to a private Unix socket, whose connections come out in the sandbox."""
    url = httpx2.URL(server.url or "")
    port = url.port or (443 if url.scheme == "https" else 80)

    async def accept() -> None:
        while True:
            connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            pipes.to_port(url.host, port, connection)

    def client(*_: object, **__: object) -> httpx2.AsyncClient:
        # The step's deadline is the only limit, since a tool may take as long as it needs.
        through_socket = httpx2.AsyncHTTPTransport(uds=path)
        return httpx2.AsyncClient(transport=through_socket, headers=headers, timeout=None, trust_env=False)

    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path := f"{folder}/s")
        listener.listen()
        listener.setblocking(False)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(accept)
            if server.transport == "sse":
                async with sse_client(str(url), httpx_client_factory=client) as streams:
                    yield streams
            else:
                async with (
                    client() as http,
                    streamable_http_client(
                        str(url), http_client=http, keep_open_on_network_error=True
                    ) as streams,
                ):
                    yield streams
            tasks.cancel_scope.cancel()
