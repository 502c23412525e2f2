"""The images that trials need. Each is asked of the back end once, however many trials use it."""

import functools
import threading
from concurrent.futures import Future

from runner.bundle.task import Environment, Task
from runner.bundle.templates import resolve_env
from runner.environment.disk import DiskWatch
from runner.environment.settings import TrialSettings
from runner.sandbox.protocol import Backend, BuildError, Compose, Image, ImageSource, Progress

# A task that is built for each seed would otherwise fill a training loop's memory.
MOST_REMEMBERED = 4096


def compose_of(environment: Environment, settings: TrialSettings) -> Compose | None:
    if environment.compose is None:
        return None
    host = settings.host_variables()
    variables = {**host, **resolve_env(environment.env, host)}
    # It may use any file of its bundle, in which it lies at most three folders deep.
    folders = environment.compose.resolve().parents[:4]
    bundle = next((folder for folder in folders if (folder / "task.toml").exists()), None)
    return Compose(environment.compose, variables, settings.scaled(environment.build_timeout), bundle)


def source_of(environment: Environment, seed: int | None, settings: TrialSettings) -> ImageSource:
    timeout = settings.scaled(environment.build_timeout)
    if environment.image:
        return ImageSource(reference=environment.image, timeout=timeout)
    if not environment.dockerfile and (compose := compose_of(environment, settings)):
        from runner.sandbox.compose.checks import main_source

        if source := main_source(compose):
            return source
        raise BuildError(
            f"{compose.file} gives the service main no image. Add one, or a Dockerfile beside it."
        )
    return ImageSource(
        dockerfile=environment.dockerfile,
        context=environment.context,
        hidden=environment.hidden,
        build_args=(("SEED", str(seed)),) if environment.takes_seed and seed is not None else (),
        timeout=timeout,
    )


def environments_of(task: Task, settings: TrialSettings) -> list[Environment]:
    """The agent's, then that of each verifier which has its own."""
    found = [task.environment]
    for step in task.steps:
        environment = step.verifier.separate.environment
        if task.verifier_mode(step, settings.verifier_mode) == "separate" and environment not in found:
            found.append(environment)
    return found


class Images:
    def __init__(self, backend: Backend, progress: Progress, disk: DiskWatch) -> None:
        self._backend, self._disk = backend, disk
        self._say_once = functools.lru_cache(MOST_REMEMBERED)(progress)
        self._lock, self._saying = threading.Lock(), threading.Lock()
        self._builds: dict[tuple[str, ImageSource], Future[Image]] = {}

    def _progress(self, line: str) -> None:
        """Tasks on one base would each say the same of it."""
        with self._saying:
            self._say_once(line)

    def get(self, task: Task, source: ImageSource) -> Image:
        """A Dockerfile that fails is remembered too. A fault of the engine or the disk is not."""
        key = (task.digest, source)
        with self._lock:
            first = key not in self._builds
            build = self._builds.setdefault(key, Future())
            if len(self._builds) > MOST_REMEMBERED:
                del self._builds[next(iter(self._builds))]
        if first:
            try:
                with self._disk.watching():
                    image = self._backend.build(source, self._progress)
                build.set_result(image)
            except BaseException as error:
                if not isinstance(error, BuildError):
                    with self._lock:
                        self._builds.pop(key, None)
                build.set_exception(error)
        return build.result()


def prepare(task: Task, backend: Backend, progress: Progress) -> list[Image]:
    """Build every image that the task's own seeds need."""
    settings = TrialSettings()
    seeds = task.record.seeds if task.seeded else (None,)
    sources = [source_of(one, seed, settings) for one in environments_of(task, settings) for seed in seeds]
    return [backend.build(source, progress) for source in dict.fromkeys(sources)]
