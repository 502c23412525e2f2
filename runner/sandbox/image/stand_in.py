"""The stand-in: a Debian base that is made locally, for when a common base image cannot be pulled."""

import fnmatch
import functools
import hashlib
import platform
from collections.abc import Callable
from pathlib import Path

import tomli

from runner.common import paths
from runner.common.locks import exclusive
from runner.sandbox.image.debian.recipe import Boot, Recipe
from runner.sandbox.image.references import parse_reference
from runner.sandbox.protocol import Progress

NAME = "stand-in"


@functools.cache
def recipe() -> Recipe:
    data, script = ((paths.bundled() / "docker" / f"{NAME}.{kind}").read_text() for kind in ("toml", "sh"))
    key = hashlib.sha256((data + script + platform.machine()).encode()).hexdigest()[:16]
    return Recipe(**tomli.loads(data), script=script, key=key)


def covers(reference: str) -> bool:
    """Whether the stand-in may replace this image. Never one with a digest, which asks for exact bytes."""
    parsed = parse_reference(reference)
    return not parsed.digest and any(fnmatch.fnmatchcase(str(parsed), glob) for glob in recipe().covers)


def folder() -> Path:
    return paths.home() / NAME


def rootfs(progress: Progress, boot: Boot, check: Callable[[], object] = lambda: None) -> Path:
    """The stand-in as a tar, made on first use. `check` is called often, and may raise to give up."""
    path = folder() / f"{recipe().key}.tar"
    if path.exists():
        return path
    announce = functools.cache(progress)

    def waiting() -> None:
        check()
        announce("Waiting for another build to make the stand-in base")

    with exclusive(NAME, waiting):
        if not path.exists():
            from runner.sandbox.image.debian.bootstrap import bootstrap

            bootstrap(recipe(), path, boot, progress, check)
    return path


def prune(*, everything: bool) -> None:
    """Forget failed pulls, and remove the tars of earlier recipes, or all."""
    with exclusive(NAME, lambda: None):
        for path in folder().glob("*"):
            if everything or path.stem != recipe().key:
                path.unlink(missing_ok=True)
