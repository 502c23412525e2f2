"""Building images. A tag is a hash of all that went in, so a build that was done before is a look-up."""

import hashlib
import json
import os
import re
import shutil
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from runner.bundle.dockerfile import Dockerfile, Instruction, read_dockerfile
from runner.common.errors import MachineError
from runner.common.locks import exclusive
from runner.common.masking import mask
from runner.sandbox.docker.engine.client import FULL_DISK, Engine, Refused
from runner.sandbox.docker.engine.programs import engine_variables, plugin, run_program
from runner.sandbox.docker.images import run_wrapper
from runner.sandbox.docker.images.bases import Bases, api_version, failure_in, find_image
from runner.sandbox.docker.images.build_context import write_context
from runner.sandbox.docker.images.rewrite import TASK_FILES, Rewriter, RewrittenBuild
from runner.sandbox.docker.ownership.resources import EngineResources
from runner.sandbox.image.context import ContextFile, content_key, context_files
from runner.sandbox.image.host_settings import build_settings
from runner.sandbox.protocol import BuildError, BuildTimeout, Image, ImageSource, Progress

REPOSITORY = "runner-build"
SHOWN_LINES = 30
_KEPT_CHARACTERS = 20_000
# The first engine whose BuildKit reads heredocs without fetching a newer front end.
_BUILDKIT_API = (1, 42)
_STEP = re.compile(r"(?:\[\d+/\d+\] )?(?:Step|STEP) \d+/\d+ ?: ")
_NOISE = re.compile(r"\x1b\[\d+m|^ ---> .*\n|^Removing intermediate container .*\n", re.MULTILINE)


@dataclass
class _Build:
    """One build that is not cached."""

    source: ImageSource
    dockerfile: Dockerfile
    plan: RewrittenBuild
    files: list[ContextFile]
    tag: str
    progress: Progress
    # How far it has come.
    at: Instruction | None = None
    output: str = ""

    def text(self, wrapper: run_wrapper.RunWrapper) -> str:
        steps = [step.render(wrapper) for step in self.plan.steps]
        return "\n".join([f"# escape={self.dockerfile.escape}", *steps, ""])

    def failure(self, cause: str) -> BuildError:
        place = f":{self.at.line}: {str(self.at)[:200]}" if self.at else ""
        shown = self.output.strip().splitlines()[-SHOWN_LINES:]
        lines = [f"{self.dockerfile.path}{place}", cause, *(f"  {line}" for line in shown)]
        return BuildError(mask("\n".join(lines).replace(f"{TASK_FILES}/", ""), build_settings().secrets))


class Builder:
    def __init__(self, resources: EngineResources, bases: Bases) -> None:
        self._resources, self._engine, self._bases = resources, resources.engine, bases

    def build(self, source: ImageSource, progress: Progress) -> Image:
        self._resources.check_open()
        if source.dockerfile is None:
            return self._bases.choose(source.reference or "", progress, source.timeout).image
        dockerfile, classic = read_dockerfile(source.dockerfile), not has_buildkit(self._engine)
        plan = Rewriter(
            dockerfile,
            self._engine.version.get("Arch", ""),
            lambda name, platform: self._bases.choose(name, progress, source.timeout, platform),
            classic=classic,
        ).rewrite(dict(source.build_args), source.target)
        files = context_files(source)
        build = _Build(source, dockerfile, plan, files, f"{REPOSITORY}:{_key(plan, files)}", progress)
        if not (built := find_image(self._engine, build.tag)):
            with exclusive(build.tag.replace(":", "-"), self._resources.check_open):
                if not find_image(self._engine, build.tag):
                    self._run(build, classic)
            built = self._bases.require(build.tag)
        return replace(
            built.image,
            replaced={old: new for base in plan.bases for old, new in base.image.replaced.items()},
        )

    def _run(self, build: _Build, classic: bool) -> None:
        build.progress(f"Building {build.dockerfile.path}")
        script = run_wrapper.settings_script(build_settings())
        deadline = time.monotonic() + build.source.timeout
        try:
            (self._classic if classic else self._buildkit)(build, script, deadline)
        except TimeoutError:
            late = BuildTimeout(f"The build timed out after {build.source.timeout:g} s.")
            raise build.failure(str(late)) from late
        except OSError as error:
            raise MachineError(
                f"The build's files cannot be gathered in {tempfile.gettempdir()}: {error.strerror}. "
                "Make room there, or set TMPDIR."
            ) from None

    def _classic(self, build: _Build, script: str, deadline: float) -> None:
        wrapper = run_wrapper.through_arguments(script, build.plan.variables)
        params = {"t": build.tag, "rm": 1, "forcerm": 1, "buildargs": json.dumps(wrapper.build_args)}
        if not self._engine.has_bridge:
            params["networkmode"] = "host"
        steps, doing = iter(build.plan.steps), f"build {build.dockerfile.path}"
        with tempfile.TemporaryFile() as context:
            write_context(context, build.text(wrapper), build.plan, build.files)
            headers = {"Content-Type": "application/x-tar"}
            try:
                for message in self._engine.feed(
                    "/build", doing, deadline, params=params, data=context, headers=headers
                ):
                    self._resources.check_open()
                    if error := failure_in(message, doing):
                        raise self._failed(build, error)
                    text = str(message.get("stream") or "")
                    if not _STEP.match(text):
                        build.output = (build.output + _NOISE.sub("", text))[-_KEPT_CHARACTERS:]
                    elif (step := next(steps, None)) and step.origin is not build.at:
                        build.at, build.output = step.origin, ""
                        build.progress(f"{build.dockerfile.path.name}:{build.at.line}: {str(build.at)[:100]}")
            except Refused as error:
                if error.status != 400 and "parse error" not in error.reason:
                    raise
                if line := re.search(r"line (\d+)", error.reason):
                    build.at = _origin(build, int(line[1]))
                raise build.failure(error.reason) from None

    def _buildkit(self, build: _Build, script: str, deadline: float) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            # BuildKit keeps the files of each folder name, and reuses any whose size and time match.
            context = folder / build.tag.partition(":")[2]
            _copy_files(build.files, context)
            text = build.text(run_wrapper.through_secret(script))
            (folder / "Dockerfile").write_text(text, encoding="utf-8")
            # The task's own rules have been applied, and must not be again.
            (folder / "Dockerfile.dockerignore").write_text("/.nothing-more\n")
            (folder / "settings").write_text(script, encoding="utf-8")
            argv = ["docker", "build", "--progress=plain", f"--tag={build.tag}"]
            argv += [f"--file={folder}/Dockerfile"]
            argv += [f"--secret=id={run_wrapper.SECRET},src={folder}/settings"] if script else []
            argv += [] if self._engine.has_bridge else ["--network=host"]
            # Only the engine's own builder sees the bases in its store.
            own = {"DOCKER_BUILDKIT": "1", "BUILDX_BUILDER": "default", "DOCKER_CONTEXT": "default"}
            env = {**os.environ, **own, **engine_variables(self._engine.near_end)}
            code, _, build.output = run_program(
                [*argv, str(context)], env, deadline, self._resources.check_open
            )
        if code:
            if line := re.search(r"^Dockerfile:(\d+)$", build.output, re.MULTILINE):
                build.at, build.output = _origin(build, int(line[1])), build.output[: line.start()]
            raise self._failed(build, "")

    def _failed(self, build: _Build, error: str) -> Exception:
        if FULL_DISK in build.output.lower():
            return Refused(f"build {build.dockerfile.path}", 500, FULL_DISK)
        error = mask(error, build_settings().secrets)
        # The engine's own words would quote our wrapper.
        code = re.search(r"(?:non-zero code:|exit status) (\d+)\s*$", error)
        return build.failure(
            f"It failed with exit code {code[1]}." if code else error[-500:] or "The build failed."
        )


def has_buildkit(engine: Engine) -> bool:
    wish = os.environ.get("DOCKER_BUILDKIT", "")
    if wish == "0" or engine.is_podman or not shutil.which("docker"):
        return False
    return wish == "1" or (api_version(engine) >= _BUILDKIT_API and plugin("buildx") is not None)


def _key(plan: RewrittenBuild, files: list[ContextFile]) -> str:
    steps = [step.render(run_wrapper.RunWrapper()) for step in plan.steps]
    reads_context = any(base.has_triggers for base in plan.bases) or any(
        re.match(r"COPY|ADD|ONBUILD|RUN (?:--\S+ )*--mount", step) for step in steps
    )
    parts = [
        steps,
        [base.image.id for base in plan.bases],
        plan.heredocs,
        plan.with_mode,
        reads_context and content_key(files),
    ]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _origin(build: _Build, line: int) -> Instruction | None:
    """The task's instruction behind a line of the file that the engine was given."""
    origins = [step.origin for step in build.plan.steps for _ in step.text.split("\n")]
    return origins[line - 2] if 2 <= line < len(origins) + 2 else None


def _copy_files(files: list[ContextFile], folder: Path) -> None:
    folder.mkdir()
    folders = [file for file in files if file.tar_info().isdir()]
    for file in folders:
        (folder / file.name).mkdir()
    for file in files:
        if not file.tar_info().isdir():
            shutil.copy2(file.path, folder / file.name, follow_symlinks=False)
    for file in reversed(folders):
        shutil.copystat(file.path, folder / file.name)
