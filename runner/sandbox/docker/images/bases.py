"""Images that builds start from: the engine's own, a registry's, or the stand-in."""

import json
import posixpath
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlencode

from docker import auth
from docker.errors import DockerException

from runner.common.locks import exclusive
from runner.sandbox.docker.engine.client import Engine, Refused
from runner.sandbox.docker.ownership.owner import BUILT
from runner.sandbox.docker.ownership.resources import EngineResources
from runner.sandbox.image import stand_in
from runner.sandbox.image.bases import CorruptImage, choose_base
from runner.sandbox.image.debian.recipe import Boot
from runner.sandbox.image.health import health_probe
from runner.sandbox.image.references import IMAGE_ID, architecture_in, canonical_name, parse_reference
from runner.sandbox.protocol import BuildError, BuildTimeout, Image, Progress, RegistryBusy, SandboxError

STAND_IN_REPOSITORY = "runner-stand-in"
_DAMAGE = ("verification failed", "digest mismatch", "unexpected commit digest", "digest did not match")
# How Docker, containerd and Podman word a registry's 429 or 5xx. They pass on no status.
_BUSY = re.compile(r"(?i:too ?many ?requests)|HTTP (429|5\d\d)\b|\s(429|5\d\d) \(?[A-Z]")
# The first engine that can describe one platform of an image that has several.
_PLATFORM_API = (1, 49)


@dataclass(frozen=True)
class EngineImage:
    """An image in the engine, with what only a build needs to know of it."""

    name: str
    image: Image
    architecture: str
    shell: tuple[str, ...]
    # ONBUILD lines, which may read the files of a build that starts from it.
    has_triggers: bool


def api_version(engine: Engine) -> tuple[int, ...]:
    return tuple(map(int, engine.version["ApiVersion"].split(".")))


def _inspect(engine: Engine, name: str, platform: str) -> dict[str, Any] | None:
    """Describe an image. In containerd's store a name holds several platforms, and this picks one."""

    def ask(**query: object) -> dict[str, Any] | None:
        path = f"/images/{name}/json" + (f"?{urlencode(query)}" if query else "")
        return engine.find(path, f"describe the image {name}")  # type: ignore[no-any-return]

    found = ask()
    if found and engine.is_podman:  # Its answer in Docker's form leaves the health check out.
        own = engine.find(f"/libpod/images/{found['Id']}/json", f"describe the image {name}") or {}
        return {**found, "Config": {**(found.get("Config") or {}), "Healthcheck": own.get("Healthcheck")}}
    # Only containerd's store gives a descriptor.
    if not found or not found.get("Descriptor") or api_version(engine) < _PLATFORM_API:
        return found
    if platform:
        variant = platform.lower().removeprefix("linux/").partition("/")[2]
        wanted = {"os": "linux", "architecture": architecture_in(platform), "variant": variant}
    elif found.get("Architecture"):
        return found
    else:  # The description is blank when nothing is there for the engine's own platform.
        listed = (ask(manifests=1) or {}).get("Manifests") or []
        stored = [each for each in listed if each["Kind"] == "image" and each["Available"]]
        if not stored:
            return None
        wanted = stored[0]["ImageData"]["Platform"]
    chosen = ask(platform=json.dumps(wanted))
    # The id of one platform is not one that a container can be made from.
    return chosen and {**chosen, "Id": found["Id"]}


def find_image(engine: Engine, name: str, platform: str = "") -> EngineImage | None:
    found = _inspect(engine, name, platform)
    if found is None:
        return None
    config = found.get("Config") or {}
    shell = tuple(config.get("Shell") or ())
    image = Image(
        found["Id"],
        env=dict(entry.partition("=")[::2] for entry in config.get("Env") or []),
        workdir=posixpath.normpath(config.get("WorkingDir") or "/"),
        user=config.get("User") or "",
        entrypoint=tuple(config.get("Entrypoint") or ()),
        volumes=tuple(config.get("Volumes") or ()),
        command=tuple(config.get("Cmd") or ()),
        health=health_probe(config.get("Healthcheck"), shell),
    )
    if name == image.id:
        # BuildKit would take an id after FROM for a name, and try to pull it.
        name = (found.get("RepoTags") or found.get("RepoDigests") or [name])[0]
    return EngineImage(name, image, found.get("Architecture") or "", shell, bool(config.get("OnBuild")))


def _pull_failure(name: str, error: str) -> Exception:
    if any(words in error.lower() for words in _DAMAGE):
        return CorruptImage(f"{name} is damaged: {error}")
    return RegistryBusy.of(name, error) if _BUSY.search(error) else BuildError(error)


class Bases:
    def __init__(self, resources: EngineResources, replace_images: Mapping[str, str], boot: Boot) -> None:
        self._resources, self._engine = resources, resources.engine
        self._replace_images, self._boot = replace_images, boot

    def choose(self, reference: str, progress: Progress, seconds: float, platform: str = "") -> EngineImage:
        if IMAGE_ID.fullmatch(reference):
            # An id is no name, so no registry can have it.
            if found := find_image(self._engine, reference, platform):
                return found
            raise BuildError(f"The image {reference} is no longer in the Docker engine. Build it again.")
        base, replaced = choose_base(
            reference,
            self._replace_images,
            progress,
            local=lambda name: find_image(self._engine, canonical_name(name), platform),
            pull=lambda name: self._pull(name, platform, progress, seconds),
            stand_in=lambda: self._stand_in(progress),
        )
        return replace(base, image=replace(base.image, replaced=replaced))

    def _pull(self, name: str, platform: str, progress: Progress, seconds: float) -> EngineImage:
        from runner.sandbox.image.downloads import PAUSES

        progress(f"Pulling {name}")
        deadline = time.monotonic() + seconds
        for pause in (*PAUSES, None):
            try:
                self._pull_once(name, platform, progress, deadline)
                break
            except TimeoutError:
                raise BuildTimeout(f"it took over {seconds:g} s.") from None
            except RegistryBusy:
                if pause is None:
                    raise
                time.sleep(pause)
                self._resources.check_open()
        stored = canonical_name(name)
        # An image with one platform is pulled whichever was asked for. The caller names that mismatch.
        return find_image(self._engine, stored, platform) or self.require(stored)

    def _pull_once(self, name: str, platform: str, progress: Progress, deadline: float) -> None:
        reference, doing = parse_reference(name), f"pull {name}"
        params = {
            "fromImage": f"{reference.registry}/{reference.repository}",
            "tag": reference.digest or reference.tag,
            **({"platform": platform} if platform else {}),
        }
        try:
            credentials = auth.get_config_header(self._engine.client, reference.registry)
            options = {"params": params, "headers": {"X-Registry-Auth": credentials} if credentials else {}}
            for message in self._engine.stream_json("/images/create", doing, deadline, **options):
                if message.get("status") == "Pull complete":
                    progress(f"Pulled layer {message.get('id')} of {name}")
        except DockerException as error:
            raise BuildError(f"Docker's stored credentials cannot be read: {error}") from None
        except Refused as error:
            if error.engine_disk_full:
                raise
            raise _pull_failure(name, error.reason) from None

    def _stand_in(self, progress: Progress) -> EngineImage:
        recipe = stand_in.recipe()
        name = f"{STAND_IN_REPOSITORY}:{recipe.key}"
        if found := find_image(self._engine, name):
            return found
        tar = stand_in.rootfs(progress, self._boot, self._resources.check_open)
        with exclusive("docker-stand-in", self._resources.check_open):
            if not find_image(self._engine, name):
                progress("Loading the stand-in base into the Docker engine")
                self._engine.import_rootfs(tar, name, {BUILT: "1"}, recipe.env)
        return self.require(name)

    def require(self, name: str) -> EngineImage:
        """Find an image that has just been made, and so must be there."""
        self._resources.check_open()
        if found := find_image(self._engine, name):
            return found
        raise SandboxError(f"The Docker engine reported no error, yet it does not have {name}. Try again.")
