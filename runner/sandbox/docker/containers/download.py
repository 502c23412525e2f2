"""The tar in which an engine sends a container's files."""

import base64
import io
import json
import posixpath
import tarfile
from typing import Any

import requests

from runner.sandbox.docker.engine.client import SLOW, Engine
from runner.sandbox.docker.engine.stream import CHUNK
from runner.sandbox.protocol import Files

# In a file's mode, as Go spells it.
_SYMLINK = 1 << 27


def files_in(engine: Engine, response: requests.Response, path: str) -> Files:
    if engine.is_podman:
        # Podman follows a link at the end of the path, but does say that it was one.
        status = json.loads(base64.urlsafe_b64decode(response.headers["X-Docker-Container-Path-Stat"]))
        if status["mode"] & _SYMLINK:
            link = tarfile.TarInfo(posixpath.basename(path))
            link.type, link.linkname = tarfile.SYMTYPE, status["linkTarget"]
            yield link, io.BytesIO()
            return
    body = io.BufferedReader(_Body(engine, response, f"read {path}"), CHUNK)
    with tarfile.open(fileobj=body, mode="r|") as tar:
        for header in tar:
            yield header, (header.isreg() and tar.extractfile(header)) or io.BytesIO()
        if not tar.getmembers():  # It was removed just as the engine came to read it.
            raise FileNotFoundError(path)


class _Body(io.RawIOBase):
    """A response as a file. Its failures are SandboxErrors, so they cannot pass for a damaged tar."""

    def __init__(self, engine: Engine, response: requests.Response, doing: str) -> None:
        self._engine, self._response, self._doing = engine, response, doing

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with self._engine.failures(self._doing, self._engine.timeout * SLOW):
            return int(self._response.raw.readinto(buffer))
