"""Getting a reply through pydantic-ai: sending, naming the failure, and trying again."""

import asyncio
import json
import pkgutil
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from typing import cast

import httpx2
from pydantic_ai import exceptions
from pydantic_ai.direct import model_request
from pydantic_ai.settings import ModelSettings

from runner.common.cancel import Cancel
from runner.common.deadline import Deadline, OutOfTime
from runner.common.errors import Cancelled
from runner.common.masking import Masker
from runner.models.backoff import Backoff, read_failure
from runner.models.failures import (
    BadRequest,
    ContentRefused,
    KeyRefused,
    ProviderDown,
    ProviderError,
    Unreachable,
    classify_failure,
    error_in,
)
from runner.models.messages import Reply
from runner.models.providers.base import Connection, Request
from runner.models.providers.client import ModelClient
from runner.models.providers.history import read_reply, write_history, write_tools
from runner.models.providers.transport import record_answers, submit
from runner.models.providers.vendors import VENDORS

# The share of a step after which a request with no answer is sent a second time.
RESEND_AFTER = 1 / 3


@dataclass
class _Call:
    """One call of `complete`, over all of its tries."""

    client: ModelClient
    request: Request
    # Why it has no reply yet.
    trouble: str
    started: float = field(default_factory=time.monotonic)

    def lost_time_until(self, moment: float) -> None:
        self.request.downtime.add(self.started, moment, self.trouble)


class ModelProvider:
    """The `Provider` for every vendor in the table."""

    def __init__(self, connection: Connection, models: Sequence[str]) -> None:
        self._connection, self._host = connection, connection.host
        self._open: Callable[[Connection, str], ModelClient] = pkgutil.resolve_name(
            f"{__package__}.{VENDORS[connection.provider].opener}"
        )
        self._clients = {name: self._open(connection, name) for name in models}
        self._masked = Masker(connection.secrets).text
        self._closed = Cancel()

    def complete(self, request: Request, deadline: Deadline) -> Reply:
        deadline.check()
        if request.model not in self._clients:
            self._clients[request.model] = self._open(self._connection, request.model)
        call = _Call(self._clients[request.model], request, f"{self._host} did not answer.")
        future = submit(self._with_retries(call))
        try:
            with self._closed.calling(future.cancel):
                return deadline.wait(future)
        except CancelledError:
            raise Cancelled("The connection to the model was closed.") from None
        except (OutOfTime, ProviderDown):
            call.lost_time_until(time.monotonic())
            raise

    def close(self) -> None:
        self._closed.request("the provider was closed")

    async def _with_retries(self, call: _Call) -> Reply:
        backoff = Backoff(self._connection.backoff, self._connection.reconnects)
        while isinstance(result := await self._with_resend(call), ProviderError):
            call.trouble = str(result)
            if (pause := backoff.pause_after(result)) is None:
                raise result
            await asyncio.sleep(pause)
            call.lost_time_until(time.monotonic())
        return result

    async def _with_resend(self, call: _Call) -> Reply | ProviderError:
        """Send again after a long silence. The first request stays open, since the model may only be slow."""
        first = asyncio.create_task(self._send(call))
        tries = [first]
        try:
            await asyncio.wait(tries, timeout=call.request.downtime.silence_limit(RESEND_AFTER))
            if first.done():
                return first.result()
            resent = time.monotonic()
            tries.append(asyncio.create_task(self._send(call)))
            for next_to_end in asyncio.as_completed(tries):
                if isinstance(result := await next_to_end, Reply):
                    break
            if not first.done():
                call.lost_time_until(resent)
            return result
        finally:
            for one in tries:
                one.cancel()

    async def _send(self, call: _Call) -> Reply | ProviderError:
        """One try, which must be a task of its own."""
        answers = record_answers()
        try:
            response = await model_request(
                call.client.model,
                write_history(call.request),
                model_settings=cast(ModelSettings, call.client.settings),
                model_request_parameters=write_tools(call.request),
                instrument=False,
            )
            return self._reported(answers) or read_reply(response, call.request.model)
        # An SDK that is given a body of the wrong shape may raise anything.
        except Exception as error:
            return self._reported(answers) or self._raised(error, answers)

    def _reported(self, answers: list[httpx2.Response]) -> ProviderError | None:
        """The failure that the server's last answer reports, by its status or inside a 200."""
        if not answers or (answers[-1].is_success and error_in(answers[-1].text) is None):
            return None
        last = answers[-1]
        return read_failure(last.status_code, last.headers, self._masked(last.text), self._host)

    def _raised(self, error: Exception, answers: list[httpx2.Response]) -> ProviderError:
        """The failure that an exception stands for, when no HTTP answer reports one."""
        said = self._masked(str(error))
        if isinstance(error, exceptions.ContentFilterError):
            return ContentRefused(f"{self._host}: {said}")
        if answers:
            start = " ".join(self._masked(answers[-1].text)[:300].split()) or "nothing"
            return ProviderDown(
                f"{self._host} did not send a model's reply ({said[:200]}). Check the URL. It sent: {start}"
            )
        # Bedrock's SDK has an HTTP client of its own, whose answers are not recorded.
        if isinstance(error, exceptions.ModelHTTPError):
            fields = error.body.get("Error", {}) if isinstance(error.body, dict) else {}
            body = {"error": {"code": fields.get("Code"), "message": fields.get("Message") or said}}
            failure = classify_failure(error.status_code, self._masked(json.dumps(body)), self._host)
            failure.retry_after = error.retry_after or 0.0
            return failure
        if isinstance(error, exceptions.ModelAuthenticationError):
            return KeyRefused(f"there is no usable key for {self._host}: {said}")
        if isinstance(error, exceptions.ModelConnectionError | httpx2.TransportError | OSError):
            return Unreachable(f"cannot reach the model at {self._host}: {self._masked(_root(error))}")
        return BadRequest(f"The request to {self._host} could not be made: {said}")


def _root(error: BaseException) -> str:
    """The deepest cause that says anything. The SDKs' own message is only "Connection error"."""
    return (_root(error.__cause__) if error.__cause__ else "") or str(error)
