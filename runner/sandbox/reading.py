"""Looking at a container's files, through the tar that `Container.get` streams."""

import posixpath
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from runner.sandbox.protocol import Container

MISSING = (FileNotFoundError, NotADirectoryError)


@contextmanager
def open_tar(container: Container, path: str) -> Iterator[tarfile.TarFile]:
    """The tar of an absolute path, to be read once and in order."""
    with container.get(path) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
        yield tar


def stat_path(container: Container, path: str) -> tarfile.TarInfo | None:
    """Describe what is at `path`, which counts from the root, or None."""
    with suppress(*MISSING), open_tar(container, "/" + path.lstrip("/")) as tar:
        return tar.next()
    return None


def names_under(container: Container, folder: str) -> list[str]:
    """All that is below a folder, named from it, parents first. Empty if there is no such folder."""
    with suppress(*MISSING), open_tar(container, "/" + folder.lstrip("/")) as tar:
        top, *names = (f"/{info.name}" for info in tar)
        return [posixpath.relpath(name, top) for name in names]
    return []
