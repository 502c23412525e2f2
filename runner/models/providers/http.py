"""What the vendors' SDKs have in common: sending, backing off and naming the failure.

Callers are plain threads. Requests run on one background event loop, because cancelling a task closes
its connection, which stops the server generating; a thread blocked on a socket cannot be made to do so.
"""

import asyncio
import json
import threading
import time
from abc import ABC, abstractmethod
from concurrent.futures import CancelledError
from types import ModuleType
from typing import Any, NamedTuple

from runner.common.deadline import Deadline, OutOfTime
from runner.common.errors import Cancelled
from runner.common.masking import mask
from runner.models.failures import (
    ProviderDown,
    ProviderError,
    Unreachable,
    classify_failure,
    pause_before_retry,
)
from runner.models.messages import Reply
from runner.models.providers.base import LONGEST_REQUEST, Connection, Request

# The SDKs insist on a key, and would go looking for one of the user's if given none.
NO_KEY = "none"


class _Failure(NamedTuple):
    error: ProviderError
    retry_at: float


class HttpProvider(ABC):
    path: str

    def __init__(self, connection: Connection, sdk: ModuleType, client_class: Any, **settings: Any) -> None:
        self.connection = connection
        self._sdk = sdk
        self._client = client_class(
            **settings,
            max_retries=0,
            timeout=sdk.Timeout(LONGEST_REQUEST, connect=10.0),
            # A redirect would carry the key to a host that the user never named.
            http_client=sdk.DefaultAsyncHttpxClient(follow_redirects=False),
        )
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="model-requests", daemon=True)
        self._thread.start()

    @abstractmethod
    def write(self, request: Request) -> dict[str, Any]: ...

    @abstractmethod
    def read(self, body: Any, request: Request) -> Reply: ...

    def complete(self, request: Request, deadline: Deadline) -> Reply:
        deadline.check()
        # Half an emoji, which a model or a tool can produce, cannot be sent as UTF-8.
        text = json.dumps(self.write(request), ensure_ascii=False).encode(errors="replace")
        failures: list[_Failure] = []
        started = time.monotonic()
        silent = f"{self._host()} did not answer."
        try:
            reply = deadline.wait(
                asyncio.run_coroutine_threadsafe(self._retry(json.loads(text), request, failures), self._loop)
            )
        except CancelledError:
            raise Cancelled("The connection to the model was closed.") from None
        except OutOfTime:
            request.downtime.add(started, time.monotonic(), str(failures[-1].error) if failures else silent)
            # If an outage took most of the time, that is the provider's failure and not a slow model.
            if failures and failures[-1].retry_at - started > time.monotonic() - failures[-1].retry_at:
                raise failures[-1].error from None
            raise
        if failures:
            request.downtime.add(started, failures[-1].retry_at, str(failures[-1].error))
        return reply

    async def _retry(self, body: dict[str, Any], request: Request, failures: list[_Failure]) -> Reply:
        pauses = iter(self.connection.backoff)
        while True:
            retry_after = ""
            try:
                return self.read(await self._client.post(self.path, body=body, cast_to=object), request)
            except self._sdk.APIStatusError as error:
                failure = classify_failure(error.status_code, self._masked(error.response.text), self._host())
                retry_after = error.response.headers.get("retry-after", "")
            except self._sdk.APIConnectionError as error:
                cause = self._masked(str(error.__cause__ or "") or str(error))
                failure = Unreachable(f"cannot reach the model at {self._host()}: {cause}")
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                cause = self._masked(f"{type(error).__name__}: {error}")
                failure = ProviderDown(
                    f"{self._host()} did not send a model's reply ({cause}). Check the URL."
                )
            pause = next(pauses, None)
            dead = isinstance(failure, Unreachable) and len(failures) >= self.connection.reconnects
            if pause is None or dead or not isinstance(failure, ProviderDown):
                raise failure
            pause = pause_before_retry(pause, retry_after)
            failures.append(_Failure(failure, time.monotonic() + pause))
            await asyncio.sleep(pause)

    def _host(self) -> str:
        url = self._client.base_url
        return f"{url.host}:{url.port}" if url.port else str(url.host)

    def _masked(self, text: str) -> str:
        return mask(text, self.connection.secrets)

    def close(self) -> None:
        async def finish() -> None:
            running = asyncio.all_tasks() - {asyncio.current_task()}
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)
            await self._client.close()
            await self._loop.shutdown_asyncgens()

        if self._loop.is_closed():
            return
        asyncio.run_coroutine_threadsafe(finish(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
