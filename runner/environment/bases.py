"""Whether a task's base images can be had, found without pulling or building anything."""

from contextlib import nullcontext, suppress

from runner.bundle.dockerfile import read_dockerfile
from runner.bundle.task import Task
from runner.common.errors import InputError
from runner.environment.images import environments_of, source_of
from runner.environment.settings import TrialSettings
from runner.sandbox.image.bases import choose_base
from runner.sandbox.image.references import architecture
from runner.sandbox.image.stages import StageResolver, StageScope
from runner.sandbox.protocol import Backend, ImageSource


def check_bases(task: Task, backend: Backend, settings: TrialSettings) -> None:
    """Raise BuildError for a base that is neither stored nor allowed to be pulled. No registry is asked."""
    seed = task.record.seeds[0] if task.seeded else None
    for environment in environments_of(task, settings):
        for name in _bases(source_of(environment, seed, settings)):
            choose_base(
                name,
                settings.replace_images,
                lambda line: None,
                local=lambda wanted: backend.has_image(wanted) or None,
                pull=lambda wanted: True,
                stand_in=lambda: True,
            )


def _bases(source: ImageSource) -> list[str]:
    if source.dockerfile is None:
        return [source.reference or ""]
    names: list[str] = []

    def note(name: str, line: object) -> tuple[str, StageScope]:
        names.append(name)
        return name, StageScope()

    # A fault in the Dockerfile is for the build to report, which knows the bases' variables.
    with suppress(InputError, ValueError):
        dockerfile, arguments = read_dockerfile(source.dockerfile), dict(source.build_args)
        StageResolver(dockerfile, arguments, architecture(), note, nullcontext).resolve(source.target)
    return [name for name in names if name not in ("", "scratch")]
