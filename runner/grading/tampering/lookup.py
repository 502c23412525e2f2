"""Looking at paths in the agent's container, with none of its programs."""

import posixpath
import re
import tarfile
from collections.abc import Iterable

from runner.environment.changes import ChangeSet
from runner.sandbox.protocol import Sandbox
from runner.sandbox.reading import stat_path

MOST_LINKS = 40
# Ways to name any path, or any open file, through the kernel's folders.
_THROUGH_PROC = re.compile(r"/proc/.*|/dev/(fd(/.*)?|stdin)")


class Lookup:
    def __init__(self, sandbox: Sandbox, now: ChangeSet) -> None:
        self._sandbox, self._now = sandbox, now
        self._seen: dict[str, tarfile.TarInfo | None] = {}

    def _describe(self, path: str) -> tarfile.TarInfo | None:
        if path not in self._seen:
            self._seen[path] = stat_path(self._sandbox, path)
        return self._seen[path]

    def exists(self, path: str) -> bool:
        return self._describe(path) is not None

    def is_file(self, path: str) -> bool:
        return bool((info := self._describe(path)) and info.isreg())

    def _link_at(self, path: str) -> str:
        if change := self._now.by_path.get(path):
            return change.link
        return info.linkname if (info := self._describe(path)) and info.issym() else ""

    def resolve(self, path: str, stop_at: tuple[str, ...] = ()) -> str:
        """Where a path leads. The walk ends early where it enters /proc or one of `stop_at`."""
        done, left, links = "/", path.split("/"), 0
        while left and links < MOST_LINKS:
            step = posixpath.normpath(posixpath.join(done, left.pop(0)))
            if step in stop_at or _THROUGH_PROC.fullmatch(step):
                return step if ".." in left else posixpath.normpath(posixpath.join(step, *left))
            if link := self._link_at(step):
                done, left, links = "/" if link.startswith("/") else done, link.split("/") + left, links + 1
            else:
                done = step
        return done

    def site_packages(self, search_path: Iterable[str]) -> list[str]:
        """Where the Pythons on the search path keep their packages."""
        folders = ["/usr/lib/python3/dist-packages"]
        for folder in search_path:
            if self.exists(f"{folder}/python3") and (
                version := re.search(r"python3\.\d+$", self.resolve(f"{folder}/python3"))
            ):
                folders.append(f"{posixpath.dirname(folder)}/lib/{version[0]}/site-packages")
                folders.append(f"/usr/local/lib/{version[0]}/dist-packages")
        return list(dict.fromkeys(folders))
