"""Downloads through the host's proxies and certificates, tried again when that may help."""

import functools
import hashlib
import os
import re
import ssl
import time
from collections.abc import Callable, Mapping
from typing import IO

import httpx

from runner.sandbox.image.host_settings import ca_bundle

# The seconds before each further try.
PAUSES = (0.25, 1.0, 4.0)
_DIRECT = dict.fromkeys(("all://localhost", "all://127.0.0.1"))
_PASSING = (408, 429, 500, 502, 503, 504)


class DownloadError(Exception):
    def __init__(self, url: str, cause: str, response: httpx.Response | None = None) -> None:
        super().__init__(f"{shown(url)}: {cause}.")
        self.status = response.status_code if response else None
        self.headers = response.headers if response else httpx.Headers()
        self.answered_by = str(response.url) if response else ""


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
    for tries, pause in enumerate((*PAUSES, None), 1):
        file.seek(0)
        file.truncate()
        received(0)
        try:
            with client.stream(
                "GET", url, headers={"Accept-Encoding": "identity", **(headers or {})}
            ) as response:
                if response.is_success:
                    for chunk in response.iter_bytes():
                        file.write(chunk)
                        received(file.tell())
                    file.seek(0)
                    return
                failure = DownloadError(
                    url, f"HTTP {response.status_code} {response.reason_phrase}", response
                )
                passing = response.status_code in _PASSING
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            failure = DownloadError(url, str(error).rstrip(".") or type(error).__name__)
            passing = isinstance(error, httpx.ReadError | httpx.ReadTimeout | httpx.RemoteProtocolError)
            # With no way to the server at all, more than one quick try would only delay the message.
            passing |= isinstance(error, httpx.ConnectError) and tries == 1
        if pause is None or not passing:
            raise failure
        time.sleep(pause)


def digest_of(file: IO[bytes]) -> str:
    """The digest of all from here to the end. The file is rewound."""
    found = hashlib.sha256()
    while chunk := file.read(1 << 20):
        found.update(chunk)
    file.seek(0)
    return f"sha256:{found.hexdigest()}"
