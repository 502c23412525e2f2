"""The gateway's side that faces the provider: it adds the key, backs off, and reads each reply."""

import functools
import json
import re
import socket
import ssl
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import httpx2

from runner.common.cancel import Cancel
from runner.common.masking import Masker
from runner.models.backoff import Backoff, read_failure
from runner.models.failures import ProviderDown, ProviderError, error_in, status_of
from runner.models.gateway.wire_format import MALFORMED, Json, ReplyReader, WireFormat
from runner.models.providers.base import Connection
from runner.sandbox.network.http import hang_up

_PING = re.compile(rb'^\{\s*"type":\s*"(ping|keepalive)"')


@dataclass(frozen=True)
class UpstreamRequest:
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str]
    body: bytes


class UpstreamFailure(Exception):
    """No reply came. `error` says what kind of failure it is; `status` and `body` are for the program."""

    def __init__(self, error: ProviderError, status: int, body: str) -> None:
        super().__init__(str(error))
        self.error, self.status, self.body = error, status, body


@functools.cache
def _tls() -> ssl.SSLContext:
    """The one TLS context, which is slow to make. Like the SDKs', it trusts the system's store."""
    return httpx2.create_ssl_context()


class Upstream:
    """Sends requests to the provider.

    Safe to share among threads. After `close`, calls in progress and new ones raise Cancelled.
    A request fails once the provider has been silent for `timeout` seconds.
    """

    def __init__(self, api: WireFormat, connection: Connection, timeout: float) -> None:
        self._api, self._connection = api, connection
        self._url = httpx2.URL(connection.base_url or "")
        self._host, self._timeout = connection.host, timeout
        self._masker = Masker(connection.secrets)
        self._client = httpx2.Client(verify=_tls(), timeout=httpx2.Timeout(timeout, connect=10))
        self._closed = Cancel()
        self._lock = threading.Lock()
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()

    def send(self, call: UpstreamRequest, failed: Callable[[UpstreamFailure], None]) -> httpx2.Response:
        """The start of a good answer, for the caller to close. `failed` hears of each retry."""
        backoff = Backoff(self._connection.backoff, self._connection.reconnects)
        while True:
            try:
                return self.send_once(call)
            except UpstreamFailure as failure:
                if (pause := backoff.pause_after(failure.error)) is None:
                    raise
                failed(failure)
                self._closed.sleep(pause)

    def send_once(self, call: UpstreamRequest) -> httpx2.Response:
        self._closed.check()
        path = self._api.upstream_path(self._url.path.rstrip("/"), call.path)
        request = self._client.build_request(
            "POST",
            self._url.copy_with(path=path).copy_merge_params(call.query),
            headers={**call.headers, **self._credential(), "content-type": "application/json"},
            content=call.body,
            extensions={"trace": self._notice_socket},
        )
        try:
            response = self._client.send(request, stream=True)
            if response.is_success:
                return response
            response.read()
        except httpx2.ReadTimeout:
            raise self._silent() from None
        except (httpx2.HTTPError, RuntimeError) as error:  # The second is a closed client's.
            raise self._lost(f"cannot reach the model at {self._host}: {error}") from None
        raise self._rejected(response.status_code, response.text, response.headers)

    def pieces(self, response: httpx2.Response, reader: ReplyReader | None) -> Iterator[bytes]:
        """The answer as it arrives, with no key in it. `reader` sees each piece first."""
        streamed = "event-stream" in response.headers.get("content-type", "")
        try:
            for piece in _whole_lines(response) if streamed else [response.read()]:
                if not streamed and (reported := error_in(response.text)):
                    raise self._reported(reported)
                if reader:
                    for document in _event_data(piece) if streamed else [piece]:
                        reader.feed(json.loads(document))
                yield self._masker.data(piece)
        except httpx2.HTTPError as error:
            if not (reader and (reader.complete or reader.error)):
                if isinstance(error, httpx2.ReadTimeout):
                    raise self._silent() from None
                raise self._lost(f"the connection to {self._host} was lost during a reply: {error}") from None
        except MALFORMED:
            raise self._lost(f"{self._host} did not send a model's reply. Check the URL.") from None
        if reader and reader.error:
            raise self._reported(reader.error)
        if reader and not reader.complete:
            raise self._lost(f"{self._host} did not send a whole reply.")

    def close(self) -> None:
        with self._lock:
            self._closed.request("the agent has stopped")
            # This wakes the threads that wait on the provider, and stops it generating.
            hang_up(*self._sockets)
        with suppress(httpx2.HTTPError):
            self._client.close()

    def _notice_socket(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            with self._lock:
                self._sockets.add(details["return_value"].get_extra_info("socket"))
                if self._closed.requested:
                    hang_up(*self._sockets)

    def _credential(self) -> dict[str, str]:
        key = self._connection.key
        if key and (self._connection.bearer or self._api.key_header == "authorization"):
            return {"authorization": f"Bearer {key}"}
        return {self._api.key_header: key} if key else {}

    def _lost(self, cause: str) -> UpstreamFailure:
        self._closed.check()
        cause = self._masker.text(cause)
        return UpstreamFailure(ProviderDown(cause), 502, json.dumps({"error": {"message": cause}}))

    def _silent(self) -> UpstreamFailure:
        return self._lost(f"{self._host} was silent for {self._timeout:.0f} seconds.")

    def _rejected(self, status: int, body: str, headers: Mapping[str, str]) -> UpstreamFailure:
        body = self._masker.text(body)
        return UpstreamFailure(read_failure(status, headers, body, self._host), status, body)

    def _reported(self, error: Json) -> UpstreamFailure:
        """For an error inside a 200 or a stream."""
        return self._rejected(status_of(error), json.dumps({"type": "error", "error": error}), {})


def _whole_lines(response: httpx2.Response) -> Iterator[bytes]:
    """Each chunk, cut at its last line's end, so that no event or secret is split between two."""
    held = b""
    for chunk in response.iter_bytes():
        lines, newline, rest = chunk.rpartition(b"\n")
        if newline:
            yield held + lines + newline
            held = b""
        held += rest
    if held:
        yield held


def is_keep_alive(piece: bytes) -> bool:
    """Whether a piece of a stream only says that the connection is open."""
    return all(_PING.search(data) for data in _event_data(piece))


def _event_data(lines: bytes) -> list[bytes]:
    found = (line[5:].strip() for line in lines.split(b"\n") if line.startswith(b"data:"))
    return [data for data in found if data not in (b"", b"[DONE]")]
