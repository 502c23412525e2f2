"""Putting members on the host's disk."""

import io
import shutil
import tarfile
from collections.abc import Iterable
from pathlib import Path

from runner.common.errors import InputError
from runner.sandbox.archive import Member, packed

# 2000-01-01. With one time for all, two exports of a seed have the same bytes.
FIXED_TIME = 946_684_800


def write_members(members: Iterable[Member], folder: Path) -> None:
    """Paths are relative to `folder`, a real path. Of two members with one path, the later wins."""
    for name, member in {member.path: member for member in members}.items():
        path = folder / name
        # A generator's link must not steer a later file to some other place on the host.
        if path.resolve() != path:
            raise InputError(f"{name} cannot be exported, since it lies behind a link. Use a plain folder.")
        path.parent.mkdir(parents=True, exist_ok=True)
        if member.link is not None:
            path.symlink_to(member.link)
        elif member.content is None:
            path.mkdir(exist_ok=True)
        else:
            if isinstance(member.content, Path):
                shutil.copyfile(member.content, path)
            else:
                path.write_bytes(member.content)
            path.chmod(member.mode & 0o777 | 0o600)


def as_tar(members: Iterable[Member]) -> bytes:
    whole = io.BytesIO()
    with (
        packed(members) as stream,
        tarfile.open(fileobj=stream) as source,
        tarfile.open(fileobj=whole, mode="w") as archive,
    ):
        for info in source:
            info.mtime = FIXED_TIME
            archive.addfile(info, source.extractfile(info) if info.isreg() else None)
    return whole.getvalue()
