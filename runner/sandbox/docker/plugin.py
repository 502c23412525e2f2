"""The Docker back end's entry in the table of back ends. The SDK is slow to import, so that waits."""

from pathlib import Path

from runner.common.errors import MachineError
from runner.sandbox.plugin import Diagnosis, ListedImage, Plugin, Pruned
from runner.sandbox.protocol import Backend, BackendOptions, BasesShared, Progress

PROBE_SECONDS = 5


class DockerPlugin(Plugin):
    title = "Docker"

    def is_usable(self) -> bool:
        from runner.sandbox.docker.engine.endpoint import find_endpoint

        try:
            if (endpoint := find_endpoint()).is_missing:
                return False
            from runner.sandbox.docker.engine.client import Engine

            Engine(endpoint, timeout=PROBE_SECONDS).close()
        except MachineError:
            return False
        return True

    def open(self, options: BackendOptions) -> Backend:
        from runner.sandbox.docker.backend import DockerBackend

        return DockerBackend(options)

    def diagnose(self) -> list[Diagnosis]:
        from runner.sandbox.docker.doctor import examine

        return examine()

    def remove_leftovers(self, *, dry_run: bool) -> list[str]:
        from runner.sandbox.docker.engine.endpoint import find_endpoint

        if find_endpoint().is_missing:
            return []
        from runner.sandbox.docker.ownership.leftovers import clean

        return clean(dry_run)

    def list_images(self) -> list[ListedImage]:
        from runner.sandbox.docker.images import store

        return store.list_images()

    def load_images(self, path: Path, progress: Progress) -> list[str]:
        from runner.sandbox.docker.images import store

        return store.load(path)

    def prune_images(self, *, bases_too: bool) -> Pruned:
        from runner.sandbox.docker.images import store

        if bases_too:
            raise BasesShared(
                "Other programs share Docker's base images. Remove those with `docker image rm`."
            )
        return Pruned(images=len(store.prune()))
