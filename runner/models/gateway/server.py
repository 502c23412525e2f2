"""The gateway's side that faces the sandbox. Any process there can connect, so every request is checked."""

import hmac
import json
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field

import h11
import httpx2

from runner.common.cancel import Cancel
from runner.common.errors import Cancelled
from runner.models.backoff import LONGEST_PAUSE
from runner.models.failures import KeyRefused, ProviderDown, as_trial_error
from runner.models.gateway.ledger import CallTimer, Ledger
from runner.models.gateway.upstream import Upstream, UpstreamFailure, UpstreamRequest, is_keep_alive
from runner.models.gateway.wire_format import MALFORMED, WireFormat
from runner.models.providers.base import Connection
from runner.sandbox.network.http import Peer, hang_up

LARGEST_REQUEST = 64 << 20
# Bounds the memory that one sandbox can tie up, and the calls in flight when a budget runs out.
PARALLEL_CALLS = 16
CONFIRM_SECONDS = 60
# The share of a step after which a silent request is given up. No sooner: if the model was only slow,
# a step that then runs out of time must count as the provider's fault.
HANG_UP_AFTER = 0.51
# By prefix. All other headers stay on their own side: some choose an account, and some name it.
_TO_PROVIDER = (
    "anthropic-version", "anthropic-beta", "openai-beta", "user-agent", "originator", "session-id",
    "thread-id", "x-app", "x-claude-", "x-codex-", "x-openai-", "x-client-request-id",
)  # fmt: skip
# By prefix too. They ask the provider to leave things out of the reply, which could be its usage.
_NOT_TO_PROVIDER = "x-codex-exclude"
_TO_PROGRAM = (
    b"content-type",
    b"request-id",
    b"x-request-id",
    b"x-codex-turn-state",
    b"x-reasoning-included",
)


class _RequestRefused(Exception):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


@dataclass
class _OpenStep:
    """The gateway's state while one step's agent runs."""

    ledger: Ledger
    upstream: Upstream
    web: bool
    busy: set[socket.socket] = field(default_factory=set)


class Gateway:
    """Serves one trial. `subagent_names` reads from a request's headers which subagent sent it, if any.

    `other_apis` are further formats that the provider takes, at the same base URL and with the same key.
    """

    def __init__(
        self,
        api: WireFormat,
        connection: Connection,
        model: str,
        subagent_names: Callable[[Mapping[str, str]], Sequence[str]],
        *other_apis: WireFormat,
    ) -> None:
        self._by_path = {path: one for one in (api, *other_apis) for path in (one.path, *one.free_paths)}
        self._api, self._connection, self._subagent_names = api, connection, subagent_names
        # Claude Code's `[1m]` asks for a larger context window, and is no part of the model's name.
        self._model = model.removesuffix("[1m]")
        # With --host-network, other trials and other users can reach the port.
        self.token = f"runner-gateway-{secrets.token_hex(16)}"
        self._step: _OpenStep | None = None
        self._changed = threading.Condition()

    @contextmanager
    def open(self, ledger: Ledger, *, web: bool) -> Iterator[None]:
        """Forward calls while inside the block. On leaving it, the ledger is final."""
        upstream = Upstream(self._api, self._connection, ledger.downtime.silence_limit(HANG_UP_AFTER))
        step = self._step = _OpenStep(ledger, upstream, web)
        try:
            yield
        finally:
            with self._changed:
                self._step = None
                step.upstream.close()
                hang_up(*step.busy)
                self._changed.notify_all()
                self._changed.wait_for(lambda: not step.busy, timeout=30)

    def handle(self, sock: socket.socket) -> None:
        """Serve one connection from the sandbox."""
        client = Peer(sock)
        with suppress(OSError, h11.ProtocolError, Cancelled):
            for request in client.requests():
                try:
                    with self._call_slot(sock) as step:
                        self._serve(step, client, request)
                except _RequestRefused as refusal:
                    if client.state.their_state is h11.SEND_BODY:
                        for _ in client.body():
                            pass
                    error = {"type": "invalid_request_error", "message": f"runner's gateway: {refusal}"}
                    _answer(client, refusal.status, json.dumps({"type": "error", "error": error}))

    @contextmanager
    def _call_slot(self, sock: socket.socket) -> Iterator[_OpenStep]:
        with self._changed:
            self._changed.wait_for(lambda: not self._step or len(self._step.busy) < PARALLEL_CALLS)
            if (step := self._step) is None:
                raise _RequestRefused(403, "the model can be reached only while the agent runs")
            step.busy.add(sock)
        try:
            yield step
        finally:
            with self._changed:
                step.busy.remove(sock)
                self._changed.notify_all()

    def _serve(self, step: _OpenStep, client: Peer, request: h11.Request) -> None:
        headers = {name.decode(): value.decode("ascii", "ignore") for name, value in request.headers}
        path, _, query = request.target.decode("latin-1").partition("?")
        # Clients differ on whether /v1 is part of a base URL.
        path = "/v1" + path.removeprefix("/v1").removeprefix("/v1")
        if request.method != b"POST" or (api := self._by_path.get(path)) is None:
            raise _RequestRefused(404, "only inference calls are forwarded")
        token = headers.get(api.key_header, headers.get("authorization", "")).removeprefix("Bearer ")
        if not hmac.compare_digest(token, self.token):
            raise _RequestRefused(401, "this is not the trial's token")
        try:
            body = api.for_provider({**json.loads(_read(client)), "model": self._model})
            reason = api.why_refused(body, step.web)
            instructions, new_inputs = api.instructions(body), api.new_inputs(body)
            names = self._subagent_names(headers)
            # Written afresh, so that the provider reads what was checked and not, say, a key's second copy.
            content = json.dumps(body, allow_nan=False).encode()
        except MALFORMED:
            raise _RequestRefused(400, "the request is not in the API's format") from None
        if reason:
            step.ledger.note(f"The gateway refused a request: {reason}.")
            raise _RequestRefused(400, reason)
        call = UpstreamRequest(
            path, {"beta": "true"} if query == "beta=true" else {}, _for_provider(headers), content
        )
        if path != api.path:
            _pass_on(step.upstream, client, call)
            return
        # Before the limits are tested, since the last tool results come with the request that is refused.
        step.ledger.observer.asked(names, instructions, new_inputs)
        if not step.ledger.admit():
            raise _RequestRefused(400, "the agent has reached a limit and must stop")
        self._infer(step, client, call, names)

    def _infer(self, step: _OpenStep, client: Peer, call: UpstreamRequest, names: Sequence[str]) -> None:
        ledger, reader, counted = step.ledger, self._by_path[call.path].reader(), False
        timer = CallTimer(ledger, f"{self._connection.host} went silent.")
        try:
            with closing(step.upstream.send(call, timer.failed)) as response:
                ledger.heard = True
                # A program that hangs up does not stop the reading: the reply is billed all the same.
                for piece in step.upstream.pieces(response, reader):
                    if reader.complete or not (reader.error or is_keep_alive(piece)):
                        timer.progressed()
                    if reader.complete and not counted:
                        # Before the program has it, so that its next request finds the account up to date.
                        ledger.answered(call, names, reader.reply())
                        counted = True
                    _stream(client, response, piece)
            with suppress(OSError, h11.ProtocolError):
                client.send(h11.EndOfMessage())
        except UpstreamFailure as failure:
            if not counted:
                ledger.return_turn()
                self._record_failure(step, failure)
                timer.ended_in(failure)
            _report(client, failure, streamed_error=bool(reader.error))
        except Cancelled:
            timer.abandoned()
            raise
        finally:
            if not counted:
                ledger.cut_short(names, reader.reply())

    def _record_failure(self, step: _OpenStep, failure: UpstreamFailure) -> None:
        """End the trial with an error if the provider is at fault. Otherwise the program may go on."""
        ledger = step.ledger
        ledger.failed(failure)
        refused = isinstance(failure.error, KeyRefused)
        lasting = ledger.failures > len(self._connection.backoff) or failure.error.retry_after > LONGEST_PAUSE
        down = isinstance(failure.error, ProviderDown) and lasting
        if (refused or down) and self._confirmed(ledger, step.upstream, failure):
            ledger.abort(as_trial_error(failure.error))

    def confirm_outage(self, ledger: Ledger, cancel: Cancel, *, timed_out: bool = False) -> None:
        """For a program that gave up or ran out of time: raise if that was the provider's fault."""
        failure, stopped = ledger.failure, time.monotonic()
        if failure and isinstance(failure.error, ProviderDown):
            upstream = Upstream(self._api, self._connection, CONFIRM_SECONDS)
            with closing(upstream), cancel.calling(upstream.close):
                if not self._confirmed(ledger, upstream, failure):
                    return
            if not timed_out:
                raise as_trial_error(failure.error)
            # The program was pausing before its own next try.
            ledger.lost_time(ledger.failed_at, stopped, str(failure))
        if timed_out and (outage := ledger.downtime.outage()):
            raise ProviderDown(outage)

    def _confirmed(self, ledger: Ledger, upstream: Upstream, failure: UpstreamFailure) -> bool:
        """Whether a failure is the provider's fault.

        An agent could draw a 403 or a 500 with a request of its own making, to turn a zero into an error.
        So those count only if a request that was answered before now fails too.
        """
        suspect = isinstance(failure.error, KeyRefused) or failure.status == 500
        if not suspect or ledger.first_answered is None:
            return True
        reader = self._by_path[ledger.first_answered.path].reader()
        try:
            with closing(upstream.send_once(ledger.first_answered)) as response:
                for _ in upstream.pieces(response, reader):
                    pass
        except UpstreamFailure:
            return True
        ledger.charge(reader.reply())
        ledger.failure = None
        ledger.note(f"The provider failed one request, but still answered another: {failure}")
        return False


def _for_provider(headers: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in headers.items()
        if name.startswith(_TO_PROVIDER) and not name.startswith(_NOT_TO_PROVIDER)
    }


def _read(client: Peer) -> bytearray:
    body = bytearray()
    for chunk in client.body():
        body += chunk
        if len(body) > LARGEST_REQUEST:
            raise _RequestRefused(413, f"a request may have {LARGEST_REQUEST >> 20} MiB")
    return body


def _answer(client: Peer, status: int, body: str) -> None:
    client.answer(status, body.encode(errors="replace"), [(b"content-type", b"application/json")])


def _report(client: Peer, failure: UpstreamFailure, *, streamed_error: bool) -> None:
    """Tell the program. A reply that broke off is left unfinished, which makes the program ask again."""
    if client.state.our_state is h11.SEND_RESPONSE:
        _answer(client, failure.status, failure.body)
    elif streamed_error:
        client.send(h11.EndOfMessage())


def _stream(client: Peer, response: httpx2.Response, piece: bytes) -> None:
    with suppress(OSError, h11.ProtocolError):
        if client.state.our_state is h11.SEND_RESPONSE:
            headers = [header for header in response.headers.raw if header[0].lower() in _TO_PROGRAM]
            client.send(h11.Response(status_code=response.status_code, headers=headers))
        client.send(h11.Data(data=piece))


def _pass_on(upstream: Upstream, client: Peer, call: UpstreamRequest) -> None:
    """Forward, with no retry, a call that costs nothing and that the program can do without."""
    try:
        with closing(upstream.send_once(call)) as response:
            _answer(client, 200, b"".join(upstream.pieces(response, None)).decode(errors="replace"))
    except UpstreamFailure as failure:
        _answer(client, failure.status, failure.body)
