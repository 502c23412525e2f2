"""Short ways to drive a sandbox in a test."""

import io
import tarfile
import time
from contextlib import contextmanager
from dataclasses import dataclass

from runner.sandbox.protocol import Command, ImageSource, SandboxSpec
from tests.support.bundles import DOCKERFILE, write_files


@dataclass
class Ran:
    code: int
    timed_out: bool
    out_of_memory: bool
    raw: bytes

    @property
    def text(self):
        return self.raw.decode(errors="replace").strip()


def run(sandbox, argv, **options):
    """Run a list of words, or a string with bash."""
    chunks = []
    argv = ["bash", "-c", argv] if isinstance(argv, str) else argv
    done = sandbox.run(Command(argv, output=chunks.append, **options))
    return Ran(done.code, done.timed_out, done.out_of_memory, b"".join(chunks))


def sh(sandbox, argv, **options):
    """The output of a command that must succeed."""
    ran = run(sandbox, argv, **options)
    assert ran.code == 0, ran
    return ran.text


def python(sandbox, source, **options):
    return sh(sandbox, ["python3", "-c", source], **options)


def fetch(sandbox, path):
    """What `get` gives: {name: (header, content or None)}, in order."""
    with sandbox.get(path) as files:
        return {each.name: (each, content.read() if each.isreg() else None) for each, content in files}


def tar_of(*members, mode="w"):
    """A tar of (name, content, header fields). The content is None for anything but a file."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=mode) as tar:
        for name, content, fields in members:
            header = tarfile.TarInfo(name)
            header.size = len(content or b"")
            for field, value in fields.items():
                setattr(header, field, value)
            tar.addfile(header, io.BytesIO(content) if content else None)
    stream.seek(0)
    return stream


def sleepers(sandbox):
    """The argument of each `sleep N` that is running, which tests use as a name."""
    listing = sh(sandbox, "for f in /proc/[0-9]*/cmdline; do tr '\\0' ' ' < $f; echo; done 2>/dev/null; true")
    rows = [line.split() for line in listing.splitlines()]
    return sorted(int(row[1]) for row in rows if len(row) == 2 and row[0] == "sleep" and row[1].isdigit())


def eventually(check, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def plain_image(backend, folder):
    write_files(folder, {"Dockerfile": DOCKERFILE})
    return backend.build(ImageSource(dockerfile=folder / "Dockerfile", context=folder), lambda line: None)


@contextmanager
def starter(backend, default_image):
    """Yields `start(image=, files=, **spec)`. Every sandbox that it started is ended afterwards."""
    started = []

    def start(image=None, files=(), **spec):
        started.append(backend.start(SandboxSpec(image or default_image, **spec), files))
        return started[-1]

    try:
        yield start
    finally:
        for sandbox in reversed(started):
            sandbox.end()
