"""Where COPY and ADD get their files: the context, another image, a heredoc or a URL."""

import copy
import functools
import io
import posixpath
import re
import tarfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from urllib.parse import unquote, urlsplit

from runner.sandbox.image.context import ContextFile, glob_pattern, tar_header
from runner.sandbox.image.stages import clean_path, is_glob
from runner.sandbox.native.images.session import BuildSession
from runner.sandbox.protocol import BuildError, Container, SandboxError
from runner.sandbox.reading import MISSING, names_under, stat_path

_MOST_LINKS = 40
StatPath = Callable[[str], tarfile.TarInfo | None]
Opener = Callable[[], IO[bytes]]
Entry = tuple[tarfile.TarInfo, Opener]


@dataclass(frozen=True)
class CopySource:
    """One thing to copy. `members` are named from it, which is the first of them and is named ""."""

    # Its path as it was asked for, from the top of where it lives.
    path: str
    members: Sequence[Entry]

    @property
    def is_folder(self) -> bool:
        return self.members[0][0].isdir()


def resolve(path: str, describe: StatPath) -> str:
    """`path` with its links followed, as if the top were the root. It need not exist."""
    done, pending, links = "", clean_path(path).split("/"), 0
    while pending:
        here = clean_path(f"{done}/{pending.pop(0)}")
        info = describe(here) if here else None
        if info is None or not info.issym():
            done = here
            continue
        links += 1
        if links > _MOST_LINKS:
            raise BuildError(f"{path} is a link that leads back to itself.")
        pending[:0] = info.linkname.split("/")
        done = "" if info.linkname.startswith("/") else done
    return done


def real_path(sandbox: Container, path: str) -> str:
    return resolve(path, functools.partial(stat_path, sandbox))


def _matches(glob: str, names: Sequence[str]) -> list[str]:
    try:
        pattern = re.compile(glob_pattern(glob), re.DOTALL)
    except re.error as error:
        raise BuildError(f"{glob} is not a valid pattern: {error.msg}.") from None
    return [name for name in names if name == glob or pattern.fullmatch(name)]


def _inside(name: str, folder: str) -> str | None:
    """`name` from `folder`, or None if it is elsewhere."""
    if not folder or name == folder or name.startswith(folder + "/"):
        return name[len(folder) :].lstrip("/")
    return None


def _opener(path: Path) -> Opener:
    return lambda: path.open("rb")


class BuildContext:
    def __init__(self, files: Sequence[ContextFile]) -> None:
        self._files = {file.name: file for file in files}

    def select(self, wanted: str) -> Iterator[tuple[str, str, list[ContextFile]]]:
        """For each match: its path, its path with links followed, and its files."""
        path = clean_path(wanted)
        for match in _matches(path, list(self._files)) if is_glob(path) else [path]:
            real = resolve(match, self._describe)
            if real and real not in self._files:
                raise BuildError(
                    f"{wanted} is not in the build context. Check its path, that .dockerignore "
                    "does not leave it out, and that it is not a link to somewhere outside."
                )
            if real and not self._files[real].tar_info().isdir():
                yield match, real, [self._files[real]]
            else:
                yield match, real, [f for name, f in self._files.items() if _inside(name, real) is not None]

    def sources(self, wanted: str) -> Iterator[CopySource]:
        for path, real, files in self.select(wanted):
            members: list[Entry] = [] if real else [(tar_header("", tarfile.DIRTYPE), io.BytesIO)]
            for file in files:
                info = file.tar_info()
                info.name = _inside(file.name, real) or ""
                members.append((info, _opener(file.path)))
            yield CopySource(path, members)

    def _describe(self, name: str) -> tarfile.TarInfo | None:
        return self._files[name].tar_info() if name in self._files else None


def renamed(info: tarfile.TarInfo, name: str) -> tarfile.TarInfo:
    new = copy.copy(info)
    new.name = name
    # The other extended headers would win over the fields that we set.
    new.pax_headers = {key: value for key, value in info.pax_headers.items() if ".xattr." in key}
    if new.isreg():
        new.type = tarfile.REGTYPE
    return new


def archive_members(archive: tarfile.TarFile) -> list[Entry]:
    def opener(info: tarfile.TarInfo) -> Opener:
        return lambda: archive.extractfile(info) or io.BytesIO()

    return [(renamed(info, clean_path(info.name)), opener(info)) for info in archive]


def from_sandbox(
    session: BuildSession, sandbox: Container, wanted: str, stack: ExitStack
) -> Iterator[CopySource]:
    path = clean_path(wanted)
    matches = [path]
    if is_glob(path):
        fixed = posixpath.dirname(re.split(r"[*?\[]", path)[0])
        names = names_under(sandbox, real_path(sandbox, fixed))
        matches = _matches(path, sorted(posixpath.join(fixed, name) for name in names))
    for match in matches:
        real = real_path(sandbox, match)
        spool = stack.enter_context(session.temporary_file())
        try:
            with sandbox.get("/" + real) as files:
                for info, content in files:
                    spool.write(info.tobuf())
                    session.copy_stream(content, spool)
                    spool.write(bytes(-info.size % tarfile.BLOCKSIZE))
        except MISSING:
            raise BuildError(f"{wanted} is not in the image that it copies from. Check its path.") from None
        spool.seek(0)
        members = archive_members(stack.enter_context(tarfile.open(fileobj=spool, mode="r:")))  # noqa: SIM115
        top = members[0][0].name
        for info, _ in members:
            info.name = _inside(info.name, top) or ""
            if info.islnk():
                info.linkname = _inside(clean_path(info.linkname), top) or ""
        yield CopySource(match, members)


def from_text(name: str, text: str) -> CopySource:
    data = text.encode()
    return CopySource(name, [(tar_header("", size=len(data)), lambda: io.BytesIO(data))])


def from_url(session: BuildSession, url: str, checksum: str | None, stack: ExitStack) -> CopySource:
    from runner.sandbox.image.downloads import DownloadError, digest_of, download, new_client

    file = stack.enter_context(session.temporary_file())
    try:
        with new_client() as client:
            download(client, url, file, lambda _: session.check())
    except DownloadError as error:
        raise (SandboxError if error.transient else BuildError)(str(error)) from None
    if checksum and checksum != (found := digest_of(file)):
        raise BuildError(f"the download's checksum is {found}, not the one that --checksum gives.")
    info = tar_header("", size=file.seek(0, io.SEEK_END), mode=0o600)

    def rewound() -> IO[bytes]:
        file.seek(0)
        return file

    return CopySource(clean_path(posixpath.basename(unquote(urlsplit(url).path))), [(info, rewound)])
