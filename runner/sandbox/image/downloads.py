"""Downloads through the host's proxies and certificates, tried again when that may help."""

import functools
import hashlib
import os
import re
import ssl
import time
from collections.abc import Callable, Mapping
from typing import IO, TypeVar

import httpx

from runner.sandbox.image.host_settings import ca_bundle

# The seconds before each further try.
PAUSES = (0.25, 1.0, 4.0)
_DIRECT = dict.fromkeys(("all://localhost", "all://127.0.0.1"))
# A server that asks for a longer wait than this is not waited for.
_LONGEST_WAIT = 60
_BROKEN_OFF = (httpx.ReadError, httpx.ReadTimeout, httpx.RemoteProtocolError)

Result = TypeVar("Result")


class DownloadError(Exception):
    def __init__(self, url: str, cause: str, response: httpx.Response | None = None) -> None:
        super().__init__(f"{shown(url)}: {cause}.")
        self.status = response.status_code if response else None
        self.headers = response.headers if response else httpx.Headers()
        self.answered_by = str(response.url) if response else ""
        # The server is busy or broke off, so the same request may work later.
        self.transient = self.status in (408, 429, *range(500, 600))
        self.unreachable = False

    @classmethod
    def of(cls, url: str, error: Exception) -> "DownloadError":
        failure = cls(url, str(error).rstrip(".") or type(error).__name__)
        failure.transient = isinstance(error, _BROKEN_OFF)
        failure.unreachable = isinstance(error, httpx.ConnectError)
        return failure

    @classmethod
    def refusal(cls, url: str, response: httpx.Response) -> "DownloadError":
        return cls(url, f"HTTP {response.status_code} {response.reason_phrase}", response)


def shown(url: str) -> str:
    """The URL without the parts that may be secret."""
    return re.sub(r"://[^/]*@", "://", url).partition("?")[0]


def new_client(proxy: str | None = None) -> httpx.Client:
    """A client that drops the Authorization header when it is redirected to another host."""
    try:
        return httpx.Client(
            verify=_trust(ca_bundle()),
            proxy=proxy,
            mounts=_DIRECT,
            follow_redirects=True,
            timeout=httpx.Timeout(60, connect=10),
        )
    except (ValueError, ImportError, httpx.InvalidURL):
        names = ", ".join(name for name in os.environ if name.lower().endswith("_proxy")) or "apt's settings"
        raise DownloadError("The proxy", f"only http:// and https:// proxies work. Check {names}") from None


@functools.cache
def _trust(bundle: bytes) -> ssl.SSLContext:
    if bundle:
        return ssl.create_default_context(cadata=bundle.decode("ascii", "ignore"))
    return httpx.create_ssl_context()


def download(
    client: httpx.Client,
    url: str,
    file: IO[bytes],
    received: Callable[[int], object],
    headers: Mapping[str, str] | None = None,
) -> None:
    """Fill `file`, and rewind it. `received` gets the bytes so far, often, and may raise to give up."""

    def attempt() -> None:
        file.seek(0)
        file.truncate()
        sent = {"Accept-Encoding": "identity", **(headers or {})}
        try:
            with client.stream("GET", url, headers=sent) as response:
                if not response.is_success:
                    raise DownloadError.refusal(url, response)
                for chunk in response.iter_bytes():
                    file.write(chunk)
                    received(file.tell())
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise DownloadError.of(url, error) from None
        file.seek(0)

    retrying(attempt, lambda: received(0))


def retrying(attempt: Callable[[], Result], check: Callable[[], object]) -> Result:
    """Call `attempt` again after each transient DownloadError. `check` may raise to give up."""
    for tries, pause in enumerate(PAUSES, 1):
        check()
        try:
            return attempt()
        except DownloadError as error:
            asked = error.headers.get("Retry-After", "")
            wait = max(pause, float(asked) if asked.isdecimal() else 0)
            # With no way to the server at all, more than one quick try would only delay the message.
            if not (error.transient or (error.unreachable and tries == 1)) or wait > _LONGEST_WAIT:
                raise
        end = time.monotonic() + wait
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, 0.1))
            check()
    return attempt()


def digest_of(file: IO[bytes]) -> str:
    """The digest of all from here to the end. The file is rewound."""
    found = hashlib.sha256()
    while chunk := file.read(1 << 20):
        found.update(chunk)
    file.seek(0)
    return f"sha256:{found.hexdigest()}"
