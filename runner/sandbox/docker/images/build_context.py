"""The tar that a build is sent."""

import io
import re
import tarfile
from collections.abc import Iterable
from typing import IO

from runner.common.errors import InputError
from runner.sandbox.docker.images.rewrite import TASK_FILES, RewrittenBuild
from runner.sandbox.image.context import ContextFile, glob_pattern


def write_context(target: IO[bytes], dockerfile: str, plan: RewrittenBuild, files: list[ContextFile]) -> None:
    with tarfile.open(fileobj=target, mode="w") as archive:
        _add_text(archive, "Dockerfile", dockerfile, 0o644)
        for name, (text, mode) in plan.heredocs.items():
            _add_text(archive, name, text, mode)
        _add_files(archive, TASK_FILES, files, None)
        for folder, (patterns, mode) in plan.with_mode.items():
            wanted = re.compile(
                "|".join(f"{glob_pattern(each)}(?:/.*)?" if each else ".*" for each in patterns)
            )
            _add_files(archive, folder, (file for file in files if wanted.fullmatch(file.name)), mode)
    target.seek(0)


def _add_text(archive: tarfile.TarFile, name: str, text: str, mode: int) -> None:
    info, data = tarfile.TarInfo(name), text.encode()
    info.size, info.mode = len(data), mode
    archive.addfile(info, io.BytesIO(data))


def _add_files(archive: tarfile.TarFile, folder: str, files: Iterable[ContextFile], mode: int | None) -> None:
    top = tarfile.TarInfo(folder)
    top.type, top.mode = tarfile.DIRTYPE, 0o755
    archive.addfile(top)
    for file in files:
        info = file.tar_info()
        info.name, info.mode = f"{folder}/{file.name}", info.mode if mode is None else mode
        if not info.isreg():
            archive.addfile(info)
            continue
        try:
            content = file.path.open("rb")
        except OSError as error:
            raise InputError(f"{file.path} cannot be read: {error.strerror}.") from None
        with content:
            archive.addfile(info, content)
