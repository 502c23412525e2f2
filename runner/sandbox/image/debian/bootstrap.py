"""Download the recipe's packages, unpack enough of them for dpkg to run, and let it finish in a sandbox."""

import io
import os
import tarfile
import urllib.request
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from runner.common.errors import MachineError
from runner.common.text import printable
from runner.sandbox.image.context import tar_header
from runner.sandbox.image.debian.mirror import Mirror, open_mirror
from runner.sandbox.image.debian.packages import open_data
from runner.sandbox.image.debian.recipe import Boot, Recipe
from runner.sandbox.image.downloads import DownloadError, new_client, shown
from runner.sandbox.image.host_settings import apt_proxies
from runner.sandbox.protocol import Command, Progress, Sandbox

_SECONDS = 1800
_LEFT_OUT = ("usr/share/locale/", "usr/share/man/", "usr/share/doc/")
Round = Mapping[str, bytes]


def bootstrap(
    recipe: Recipe, target: Path, boot: Boot, progress: Progress, check: Callable[[], object]
) -> None:
    """Write the root file system to `target`, whole or not at all. The caller holds the lock."""
    progress(
        "Making the stand-in base (Debian 12 with Python 3.11). This happens once, and takes about a minute"
    )
    try:
        client = new_client(None if urllib.request.getproxies() else apt_proxies().get("http"))
    except DownloadError as error:
        raise MachineError(str(error)) from None
    with client:
        mirror = open_mirror(client, recipe, check)
        rounds = _download(mirror, recipe, progress)
    target.parent.mkdir(parents=True, exist_ok=True)
    first, partial = target.with_name("first.partial"), target.with_name("rootfs.partial")
    try:
        progress("Unpacking the essential packages")
        _write_first(first, recipe, rounds, _sources(recipe, mirror.url), check)
        with boot(first) as sandbox:
            _install(sandbox, sum(map(len, rounds)), progress)
            _save(sandbox, recipe, partial)
        partial.replace(target)
    finally:
        first.unlink(missing_ok=True)
        partial.unlink(missing_ok=True)


def _download(mirror: Mirror, recipe: Recipe, progress: Progress) -> list[Round]:
    rounds: list[list[str]] = []
    names: list[str] = []
    for wanted in recipe.rounds:
        rounds.append(mirror.index.needed(wanted if rounds else [*wanted, *mirror.index.essential], names))
        names += rounds[-1]
    size = sum(int(mirror.index[name]["size"]) for name in names)
    progress(f"Downloading {len(names)} packages ({size / 1e6:.0f} MB) from {shown(mirror.url)}")
    pool = ThreadPoolExecutor(6)
    try:
        debs = dict(zip(names, pool.map(mirror.package, names), strict=True))
    finally:
        pool.shutdown(cancel_futures=True)
    return [{name: debs[name] for name in each} for each in rounds]


def _sources(recipe: Recipe, url: str) -> str:
    """apt in the image uses the mirror that it came from."""
    return f"Types: deb\nURIs: {shown(url)}\nSuites: {recipe.suite}\nComponents: main\n"


def _write_first(
    path: Path, recipe: Recipe, rounds: list[Round], sources: str, check: Callable[[], object]
) -> None:
    with tarfile.open(path, "w") as archive:

        def add(name: str, kind: bytes = tarfile.REGTYPE, data: bytes = b"", link: str = "") -> None:
            info = tar_header(name, kind, len(data))
            info.linkname = link
            archive.addfile(info, io.BytesIO(data))

        for name in ["usr", *(f"usr/{name}" for name in recipe.merged), "stand-in"]:
            add(name, tarfile.DIRTYPE)
        for name in recipe.merged:
            add(name, tarfile.SYMTYPE, link=f"usr/{name}")
        for deb in rounds[0].values():
            check()
            _unpack(deb, archive, recipe.merged)
        for number, debs in enumerate(rounds):
            add(f"stand-in/{number}", tarfile.DIRTYPE)
            for name, deb in debs.items():
                add(f"stand-in/{number}/{name}.deb", data=deb)
        add("stand-in/install.sh", data=recipe.script.encode())
        add("stand-in/debian.sources", data=sources.encode())
        if keyring := os.environ.get("RUNNER_DEBIAN_KEYRING"):
            keys = Path(keyring).read_bytes()
            add(f"etc/apt/trusted.gpg.d/mirror.{'asc' if b'-----BEGIN PGP' in keys else 'gpg'}", data=keys)


def _unpack(deb: bytes, archive: tarfile.TarFile, merged: list[str]) -> None:
    def moved(name: str) -> str:
        name = name.removeprefix(".").strip("/")
        return f"usr/{name}" if name.partition("/")[0] in merged else name

    # Packages share folders, and Docker refuses a tar that has a path twice.
    present = {"", *archive.getnames()}
    with open_data(deb) as data:
        for info in data:
            file = data.extractfile(info) if info.isreg() else None
            info.name = moved(info.name)
            if info.islnk():
                info.linkname = moved(info.linkname)
            if info.name not in present and not info.name.startswith(_LEFT_OUT):
                archive.addfile(info, file)


def _install(sandbox: Sandbox, packages: int, progress: Progress) -> None:
    output = bytearray()
    tenths = -1

    def show(chunk: bytes) -> None:
        nonlocal tenths
        output.extend(chunk)
        done = (output.count(b"\nUnpacking ") + output.count(b"\nSetting up ")) * 5 // packages
        if tenths < done <= 10:
            tenths = done
            progress(f"Installing the stand-in's packages: {done * 10}%")

    ended = sandbox.run(Command(["/bin/sh", "/stand-in/install.sh"], timeout=_SECONDS, output=show))
    if ended.code or ended.timed_out:
        last = "\n    ".join(printable(output.decode(errors="replace")).splitlines()[-20:])
        cause = "took too long" if ended.timed_out else f"exited with code {ended.code}"
        raise MachineError(
            f"The stand-in base could not be made: its script {cause}. Its last output:\n    {last}"
        )


def _mount_points(sandbox: Sandbox) -> set[str]:
    output = bytearray()
    sandbox.run(Command(["/bin/cut", "-d", " ", "-f", "2", "/proc/mounts"], timeout=60, output=output.extend))
    return {path.strip("/") for path in output.decode(errors="replace").split()}


def _save(sandbox: Sandbox, recipe: Recipe, path: Path) -> None:
    """Copy the tar out with the recipe's owners, which a sandbox with a single id cannot give."""
    mounts = _mount_points(sandbox)
    with (
        sandbox.get("/stand-in/rootfs.tar") as files,
        tarfile.open(fileobj=next(files)[1], mode="r|", bufsize=1 << 16) as made,
        path.open("wb") as file,
    ):
        with tarfile.open(fileobj=file, mode="w") as saved:
            for info in made:
                # What the sandbox mounted is its own, and no part of the image.
                if info.name in mounts:
                    if not info.isdir():
                        continue
                    info.mode, info.uid, info.gid = 0o755, 0, 0
                info.uid, info.gid = recipe.owners.get(info.name, (info.uid, info.gid))
                saved.addfile(info, made.extractfile(info) if info.isreg() else None)
        file.flush()
        os.fsync(file.fileno())
