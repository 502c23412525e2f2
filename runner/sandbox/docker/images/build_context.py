"""The files that a build is given: a tar for the classic builder, and a folder for BuildKit."""

import io
import shutil
import tarfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from runner.common.errors import InputError
from runner.sandbox.docker.images.rewrite import TASK_FILES, RewrittenBuild
from runner.sandbox.image.context import ContextFile, tar_header, tree_pattern


def write_context(target: IO[bytes], dockerfile: str, plan: RewrittenBuild, files: list[ContextFile]) -> None:
    with tarfile.open(fileobj=target, mode="w") as archive:
        _add_text(archive, "Dockerfile", dockerfile, 0o644)
        for name, (text, mode) in plan.heredocs.items():
            _add_text(archive, name, text, mode)
        _add_files(archive, TASK_FILES, files, None)
        for folder, (patterns, mode) in plan.with_mode.items():
            wanted = [tree_pattern(each or "**") for each in patterns]
            chosen = (file for file in files if any(each.fullmatch(file.name) for each in wanted))
            _add_files(archive, folder, chosen, mode)
    target.seek(0)


def copy_context(files: list[ContextFile], folder: Path) -> None:
    folder.mkdir()
    folders = [file for file in files if file.tar_info().isdir()]
    for file in folders:
        (folder / file.name).mkdir()
    for file in files:
        if not file.tar_info().isdir():
            shutil.copy2(file.path, folder / file.name, follow_symlinks=False)
    for file in reversed(folders):
        shutil.copystat(file.path, folder / file.name)


def _add_text(archive: tarfile.TarFile, name: str, text: str, mode: int) -> None:
    info, data = tarfile.TarInfo(name), text.encode()
    info.size, info.mode = len(data), mode
    archive.addfile(info, io.BytesIO(data))


def _add_files(archive: tarfile.TarFile, folder: str, files: Iterable[ContextFile], mode: int | None) -> None:
    archive.addfile(tar_header(folder, tarfile.DIRTYPE))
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
