"""What the Docker back end can do on this machine."""

from collections.abc import Iterator
from contextlib import closing

from runner.common.errors import RunnerError
from runner.sandbox.docker.backend import DockerBackend
from runner.sandbox.docker.images.build import has_buildkit
from runner.sandbox.plugin import Diagnosis
from runner.sandbox.protocol import BackendOptions, NoEngine


def examine() -> list[Diagnosis]:
    try:
        with closing(DockerBackend(BackendOptions())) as backend:
            return list(_findings(backend))
    except RunnerError as error:
        return [Diagnosis.failed("engine", error, "native" if isinstance(error, NoEngine) else "")]


def _findings(backend: DockerBackend) -> Iterator[Diagnosis]:
    engine, abilities = backend.engine, backend.abilities
    product = f"{'Podman' if engine.is_podman else 'Docker'} {engine.version.get('Version')}"
    yield Diagnosis("engine", True, f"{product} at {engine.endpoint.address}")

    if has_buildkit(engine):
        yield Diagnosis("builds", True, "BuildKit")
    else:
        fix = "Install Docker 23 or later, with buildx."
        yield Diagnosis("builds", None, "the classic builder: no RUN --mount other than caches", fix)

    if lacking := [name for name in ("cpus", "memory_mb", "processes") if name not in abilities.limits]:
        fix = "Give the engine cgroup v2, with its controllers delegated."
        yield Diagnosis("limits", None, f"not enforced: {', '.join(lacking)}", fix)
    else:
        yield Diagnosis("limits", True, "CPUs, memory, processes and storage")

    if abilities.open_network:
        yield Diagnosis("public network", True, "through the engine's bridge")
    else:
        fix = "Start the engine without --bridge=none."
        yield Diagnosis("public network", None, "no bridge, so only programs that use a proxy get out", fix)

    if abilities.compose:
        yield Diagnosis("compose", True, "bundles with a compose file can run")
    else:
        fix = "Install Docker's compose plug-in."
        yield Diagnosis("compose", False, "Docker Compose 2 or later was not found", fix)

    if abilities.gpus:
        yield Diagnosis("GPUs", True, "NVIDIA GPUs are passed through")
    else:
        fix = "Install the NVIDIA Container Toolkit, if a task needs a GPU."
        yield Diagnosis("GPUs", False, "the engine has no NVIDIA runtime", fix)
