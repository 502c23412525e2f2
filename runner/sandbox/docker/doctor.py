"""What the Docker back end can do on this machine, for `runner doctor`."""

from collections.abc import Iterator
from contextlib import closing

from runner.common.errors import RunnerError
from runner.sandbox.docker.backend import DockerBackend
from runner.sandbox.docker.images.build import has_buildkit
from runner.sandbox.protocol import BackendOptions

# What was examined, whether it works (None: partly), the detail and the fix.
Finding = tuple[str, bool | None, str, str]


def examine() -> list[Finding]:
    try:
        with closing(DockerBackend(BackendOptions())) as backend:
            return list(_findings(backend))
    except RunnerError as error:
        cause, _, fix = str(error).partition(". ")
        return [("engine", False, cause.rstrip("."), fix)]


def _findings(backend: DockerBackend) -> Iterator[Finding]:
    engine, abilities = backend.engine, backend.abilities
    product = f"{'Podman' if engine.is_podman else 'Docker'} {engine.version.get('Version')}"
    yield "engine", True, f"{product} at {engine.endpoint.address}", ""

    if has_buildkit(engine):
        yield "builds", True, "BuildKit", ""
    else:
        fix = "Install Docker 23 or later, with buildx."
        yield "builds", None, "the classic builder: no RUN --mount other than caches", fix

    if lacking := [name for name in ("cpus", "memory_mb", "processes") if name not in abilities.limits]:
        fix = "Give the engine cgroup v2, with its controllers delegated."
        yield "limits", None, f"not enforced: {', '.join(lacking)}", fix
    else:
        yield "limits", True, "CPUs, memory, processes and storage", ""

    if abilities.open_network:
        yield "public network", True, "through the engine's bridge", ""
    else:
        fix = "Start the engine without --bridge=none."
        yield "public network", None, "no bridge, so only programs that use a proxy get out", fix

    if abilities.compose:
        yield "compose", True, "bundles with a compose file can run", ""
    else:
        yield "compose", False, "Docker Compose 2 or later was not found", "Install Docker's compose plug-in."

    if abilities.gpus:
        yield "GPUs", True, "NVIDIA GPUs are passed through", ""
    else:
        fix = "Install the NVIDIA Container Toolkit, if a task needs a GPU."
        yield "GPUs", False, "the engine has no NVIDIA runtime", fix
