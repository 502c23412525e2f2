"""COPY, ADD and WORKDIR: a tar made on the host, so that none of the image's programs is needed."""

import functools
import io
import lzma
import posixpath
import re
import tarfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from runner.sandbox.image.context import content_key, tar_header, tree_pattern
from runner.sandbox.image.stages import clean_path
from runner.sandbox.native.images import sources
from runner.sandbox.native.images.session import BuildSession
from runner.sandbox.native.images.sources import BuildContext, CopySource, real_path, renamed, resolve
from runner.sandbox.native.images.store import StoredImage, layer_name
from runner.sandbox.protocol import BuildError, Sandbox
from runner.sandbox.reading import stat_path

Owner = tuple[int, int]
# Every sandbox mounts its own over these, so what an image has there is never seen.
_MOUNTED = re.compile(r"(dev|proc|sys)(/.*)?|etc/(hosts|hostname|resolv\.conf)", re.DOTALL)
_URL = re.compile(r"https?://")
# The bits behind each letter of a symbolic mode.
_CLASSES = {"u": 0o4700, "g": 0o2070, "o": 0o1007}
_PERMISSIONS = {"r": 0o444, "w": 0o222, "x": 0o111, "s": 0o6000, "t": 0o1000}


@dataclass(frozen=True)
class Copy:
    """A COPY or an ADD with its variables filled in. Even its fields' names are in its layer's key."""

    is_add: bool
    paths: Sequence[str]
    # The heredocs, by name.
    texts: Mapping[str, str]
    # Absolute. A slash at the end makes it a folder.
    destination: str
    flags: Mapping[str, str]
    excludes: Sequence[str]

    def is_url(self, path: str) -> bool:
        return self.is_add and _URL.match(path) is not None

    def unpacks(self, path: str) -> bool:
        return self.is_add and self.flags.get("unpack", str(not self.is_url(path))).lower() == "true"

    def layer(self, image: StoredImage, origin: BuildContext | StoredImage) -> str:
        content: object
        if isinstance(origin, BuildContext):
            matches = [match for path in self.paths if not self.is_url(path) for match in origin.select(path)]
            content = [(path, content_key(files)) for path, _, files in matches]
        else:
            content = origin.layers
        return layer_name(image.layers, "copy", vars(self), content)


def copy(
    session: BuildSession, image: StoredImage, request: Copy, origin: BuildContext | StoredImage, layer: str
) -> None:
    with ExitStack() as stack:
        found = list(_gather(session, request, origin, stack))
        with _new_layer(session, image, layer, request.flags.get("chown")) as writer:
            several = len(found) > 1 and not all(source.is_folder for source in found)
            if several and "parents" not in request.flags and not writer.means_folder(request.destination):
                raise BuildError(f"it copies several files, so end {request.destination} with a slash.")
            for source in found:
                writer.add(source, request)


def make_workdir(session: BuildSession, image: StoredImage, layer: str) -> None:
    with _new_layer(session, replace(image, workdir="/"), layer, None) as writer:
        try:
            writer.owner = find_owner(writer.sandbox, image.user or "0")
        except BuildError:
            writer.owner = None  # A later RUN may still add the user.
        writer.make_folder(image.workdir)


def find_owner(sandbox: Sandbox, text: str) -> Owner:
    """The ids for `user`, `user:group` or their numbers."""
    user, _, group = text.partition(":")
    uid, gid = (int(user), int(user)) if user.isdecimal() else _ids(sandbox, "etc/passwd", user)[:2]
    if group:
        gid = int(group) if group.isdecimal() else _ids(sandbox, "etc/group", group)[0]
    return uid, gid


def _ids(sandbox: Sandbox, path: str, name: str) -> list[int]:
    real = real_path(sandbox, path)
    lines = []
    if (info := stat_path(sandbox, real)) and info.isreg():
        with sandbox.get("/" + real) as files:
            lines = next(files)[1].read(1 << 24).decode(errors="replace").splitlines()
    for fields in (line.split(":") for line in lines):
        if fields[0] == name and (ids := [int(each) for each in fields[2:4] if each.isdecimal()]):
            return [ids[0], ids[-1]] if path == "etc/passwd" else ids
    if name == "root":
        return [0, 0]
    raise BuildError(f"{name} is not in the image's /{path}. Add it in an earlier RUN, or give its number.")


def _gather(
    session: BuildSession, request: Copy, origin: BuildContext | StoredImage, stack: ExitStack
) -> Iterator[CopySource]:
    sandbox = None if isinstance(origin, BuildContext) else stack.enter_context(session.sandbox(origin))
    for path in request.paths:
        if request.is_url(path):
            found = [sources.from_url(session, path, request.flags.get("checksum"), stack)]
        elif isinstance(origin, BuildContext):
            found = list(origin.sources(path))
        else:
            assert sandbox is not None
            found = list(sources.from_sandbox(session, sandbox, path, stack))
        for source in found:
            unpacks = request.unpacks(path) and not source.is_folder
            yield _unpacked(session, source, stack) if unpacks else source
    for name, text in request.texts.items():
        yield sources.from_text(name, text)


def _unpacked(session: BuildSession, source: CopySource, stack: ExitStack) -> CopySource:
    """The content of a tar, as a folder. Any other file stays as it is."""
    file = stack.enter_context(source.members[0][1]())
    if file.read(4) == b"\x28\xb5\x2f\xfd":
        import zstandard

        file.seek(0)
        packed, file = file, stack.enter_context(session.temporary_file())
        try:
            session.copy_stream(
                zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True), file
            )
        except zstandard.ZstdError:
            return source
    file.seek(0)
    try:
        archive = stack.enter_context(tarfile.open(fileobj=file))  # noqa: SIM115
    except (tarfile.TarError, EOFError, zlib.error):
        return source
    try:
        members = sources.archive_members(archive)
    except (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise BuildError(f"{source.path} is a damaged archive: {error}.") from None
    top = tar_header("", tarfile.DIRTYPE)
    return CopySource(source.path, [(top, io.BytesIO), *members]) if members else source


class _Writer:
    """Writes what is to be laid over the files of `sandbox`."""

    def __init__(
        self, session: BuildSession, sandbox: Sandbox, archive: tarfile.TarFile, owner: Owner | None
    ) -> None:
        self.session, self.sandbox, self.archive, self.owner = session, sandbox, archive, owner
        self._stat = functools.cache(functools.partial(stat_path, sandbox))
        self._folders = {""}

    def means_folder(self, destination: str) -> bool:
        real = resolve(destination, self._stat)
        return destination.endswith("/") or not real or bool((found := self._stat(real)) and found.isdir())

    def make_folder(self, path: str) -> str:
        """Make what is missing of `path`, leave the rest as it is, and return where it really is."""
        real = resolve(path, self._stat)
        if real not in self._folders:
            self.make_folder(posixpath.dirname(real))
            if (found := self._stat(real)) is None:
                info = tar_header(real, tarfile.DIRTYPE)
                info.uid, info.gid = self.owner or (0, 0)
                self.archive.addfile(info)
            elif not found.isdir():
                raise BuildError(f"/{real} is a file in the image, so it cannot be used as a folder.")
            self._folders.add(real)
        return real

    def add(self, source: CopySource, request: Copy) -> None:
        target = self._target(source, request)
        excluded = [tree_pattern(clean_path(glob)) for glob in request.excludes]
        for info, opener in source.members:
            self.session.check()
            name = info.name or posixpath.basename(source.path)
            if (info.isdir() and not info.name) or info.ischr() or info.isblk():
                continue
            if any(pattern.fullmatch(name) for pattern in excluded):
                continue
            new = renamed(info, clean_path(f"{target}/{info.name}"))
            if _MOUNTED.fullmatch(new.name):
                continue
            new.uname = new.gname = ""
            new.uid, new.gid = self.owner or (info.uid, info.gid)
            if "chmod" in request.flags and not info.issym():
                new.mode = changed_mode(request.flags["chmod"], info.mode, is_folder=info.isdir())
            if info.islnk():
                new.linkname = clean_path(f"{target}/{clean_path(info.linkname)}")
            with opener() if info.isreg() else io.BytesIO() as file:
                self.archive.addfile(new, file if info.isreg() else None)

    def _target(self, source: CopySource, request: Copy) -> str:
        destination = request.destination
        if request.flags.get("parents") == "true":
            pivots = [clean_path(path.partition("/./")[0]) + "/" for path in request.paths if "/./" in path]
            pivot = next((pivot for pivot in pivots if source.path.startswith(pivot)), "")
            destination = f"{destination}/{source.path.removeprefix(pivot)}"
        if source.is_folder:
            return self.make_folder(destination)
        real = resolve(destination, self._stat)
        if self.means_folder(destination):
            if not source.path:
                raise BuildError("the URL has no file name, so give one in the destination.")
            return f"{self.make_folder(real)}/{posixpath.basename(source.path)}"
        self.make_folder(posixpath.dirname(real))
        return real


@contextmanager
def _new_layer(session: BuildSession, image: StoredImage, layer: str, chown: str | None) -> Iterator[_Writer]:
    with session.sandbox(image) as sandbox, session.temporary_file() as spool:
        with tarfile.open(fileobj=spool, mode="w") as archive:
            yield _Writer(session, sandbox, archive, find_owner(sandbox, chown) if chown else None)
        spool.seek(0)
        sandbox.put_tar(spool)
        sandbox.commit(layer)


def changed_mode(chmod: str, mode: int, *, is_folder: bool) -> int:
    """`mode` after an octal mode, or clauses such as `u=rwX,go-w`."""
    if re.fullmatch(r"0*[0-7]{1,4}", chmod):
        return int(chmod, 8)
    for clause in chmod.split(","):
        if not (match := re.fullmatch(r"([ugoa]*)([-+=])([rwxXst]*)", clause)):
            raise BuildError(f"--chmod={chmod} is not a mode. Write it like 755 or u+x.")
        whom = sum(_CLASSES[letter] for letter in set((match[1] or "a").replace("a", "ugo")))
        letters = match[3].replace("X", "x" if is_folder or mode & 0o111 else "")
        bits = whom & sum(_PERMISSIONS[letter] for letter in set(letters))
        mode = {"+": mode | bits, "-": mode & ~bits, "=": mode & ~whom | bits}[match[2]]
    return mode
