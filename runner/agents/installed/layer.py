"""Putting a program on top of a task's image, once."""

import hashlib
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from runner.agents.installed.npm import fetch
from runner.agents.installed.program import PROGRAM_DIR, NpmPlatform, Program
from runner.common import paths
from runner.common.files import write_atomic
from runner.common.locks import exclusive
from runner.sandbox.protocol import Backend, BuildError, Command, Image, ImageSource, Progress, SandboxSpec

# Raise it when what goes into the layer changes.
FORMAT = 1
_CPUS = {"x86_64": "x64", "aarch64": "arm64"}


def with_program(backend: Backend, image: Image, program: Program, version: str, progress: Progress) -> Image:
    """The image with the program on top, built the first time that it is asked for."""
    id_file = _id_file(backend, image, program, version)
    built = _cached(backend, id_file)
    if built is None:
        with exclusive(f"agent-{id_file.name}", lambda: None):
            built = _cached(backend, id_file) or _build(backend, image, program, version, progress)
            id_file.parent.mkdir(parents=True, exist_ok=True)
            write_atomic(id_file, built.id)
    return replace(image, id=built.id)


def _id_file(backend: Backend, image: Image, program: Program, version: str) -> Path:
    """Where the result's id is kept. A build would find its layer cached too, but only by hashing 300 MB."""
    key = f"{FORMAT} {backend.name} {image.id} {program.name} {version}"
    return paths.home() / "agents" / "images" / hashlib.sha256(key.encode()).hexdigest()[:32]


def _cached(backend: Backend, id_file: Path) -> Image | None:
    """The image whose id is in the file. None if it was never built, or has been pruned since."""
    with suppress(FileNotFoundError, BuildError):
        return backend.build(ImageSource(reference=id_file.read_text()), lambda _: None)
    return None


def _build(backend: Backend, image: Image, program: Program, version: str, progress: Progress) -> Image:
    package = program.package(version, _platform(backend, image, program))
    context = fetch(package, program.digests.get(package.label), progress)
    progress(f"Installing {program.name} {version}")
    with tempfile.TemporaryDirectory() as folder:
        dockerfile = Path(folder, f"{program.name}.Dockerfile")
        dockerfile.write_text(f"FROM {image.id}\nCOPY . {PROGRAM_DIR}/\n")
        return backend.build(ImageSource(dockerfile=dockerfile, context=context), progress)


def _platform(backend: Backend, image: Image, program: Program) -> NpmPlatform:
    """The image's CPU and C library. It is asked, since an engine may be remote or emulate a CPU."""
    output = bytearray()
    # Debian can have musl installed too, so it counts only where glibc is not.
    script = "uname -m; ls /lib/ld-musl-* /lib/ld-linux-aarch64* /lib64/ld-linux* /etc/alpine-release"
    sandbox = backend.start(SandboxSpec(image))
    try:
        sandbox.run(Command(["sh", "-c", f"{script} 2>/dev/null"], timeout=60, output=output.extend))
    finally:
        sandbox.end()
    said = output.decode(errors="replace")
    machine = said.partition("\n")[0].strip()
    if machine not in _CPUS:
        raise BuildError(
            f"{program.name} needs an x86_64 or aarch64 image with sh and uname, but `uname -m` there gave "
            f"{machine[:200]!r}. Use another image, or the model agent (-m alone)."
        )
    return NpmPlatform(_CPUS[machine], "alpine" in said or ("ld-musl" in said and "ld-linux" not in said))
