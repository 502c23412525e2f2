"""Looking at a container's files, through `Container.get`."""

import posixpath
import tarfile
from contextlib import suppress

from runner.sandbox.protocol import Container

MISSING = (FileNotFoundError, NotADirectoryError)


def stat_path(container: Container, path: str) -> tarfile.TarInfo | None:
    """Describe what is at `path`, which counts from the root, or None."""
    with suppress(*MISSING), container.get("/" + path.lstrip("/")) as files:
        return next(files)[0]
    return None


def names_under(container: Container, folder: str) -> list[str]:
    """All that is below a folder, named from it, parents first. Empty if there is no such folder."""
    with suppress(*MISSING), container.get("/" + folder.lstrip("/")) as files:
        top, *names = (f"/{info.name}" for info, _ in files)
        return [posixpath.relpath(name, top) for name in names]
    return []
