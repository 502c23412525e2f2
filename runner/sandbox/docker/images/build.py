"""Building images. A tag is a hash of all that went in, so a build that was done before is a look-up."""

import hashlib
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from runner.bundle.dockerfile import Dockerfile, Instruction, read_dockerfile
from runner.common.errors import MachineError
from runner.common.locks import exclusive
from runner.common.masking import mask
from runner.sandbox.docker.engine.client import FULL_DISK, Engine, FailedMidway, Refused
from runner.sandbox.docker.engine.programs import engine_variables, plugin, run_program
from runner.sandbox.docker.images import run_wrapper
from runner.sandbox.docker.images.bases import Bases, api_version, find_image
from runner.sandbox.docker.images.build_context import copy_context, write_context
from runner.sandbox.docker.images.rewrite import TASK_FILES, EngineStep, Rewriter, RewrittenBuild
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

    def instruction_at(self, line: int) -> Instruction | None:
        """The task's instruction behind a line of the file that the engine was given."""
        origins = [step.origin for step in self.plan.steps for _ in step.text.split("\n")]
        return origins[line - 2] if 2 <= line < len(origins) + 2 else None

    def follow(self, text: str, steps: Iterator[EngineStep]) -> None:
        """Take in a piece of the classic builder's output. `steps` are those that it has yet to begin."""
        if not _STEP.match(text):
            self.output = (self.output + _NOISE.sub("", text))[-_KEPT_CHARACTERS:]
        elif (step := next(steps, None)) and step.origin is not self.at:
            self.at, self.output = step.origin, ""
            self.progress(f"{self.dockerfile.path.name}:{self.at.line}: {str(self.at)[:100]}")

    def step_failure(self, error: str) -> Exception:
        """What to raise when the engine has ended the build with this error."""
        if FULL_DISK in self.output.lower():
            return Refused(f"build {self.dockerfile.path}", 500, FULL_DISK)
        error = mask(error, build_settings().secrets)
        # The engine's own words would quote our wrapper.
        if code := re.search(r"(?:non-zero code:|exit status) (\d+)\s*$", error):
            return self.failure(f"It failed with exit code {code[1]}.")
        return self.failure(error[-500:] or "The build failed.")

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
        replaced = {old: new for base in plan.bases for old, new in base.image.replaced.items()}
        return replace(built.image, replaced=replaced)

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
            options = {"params": params, "data": context, "headers": {"Content-Type": "application/x-tar"}}
            try:
                for message in self._engine.stream_json("/build", doing, deadline, **options):
                    self._resources.check_open()
                    build.follow(str(message.get("stream") or ""), steps)
            except FailedMidway as error:
                self._resources.check_open()
                if error.engine_disk_full:
                    raise
                raise build.step_failure(error.reason) from None
            except Refused as error:
                if error.status != 400 and "parse error" not in error.reason:
                    raise
                if line := re.search(r"line (\d+)", error.reason):
                    build.at = build.instruction_at(int(line[1]))
                raise build.failure(error.reason) from None

    def _buildkit(self, build: _Build, script: str, deadline: float) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            # BuildKit keeps the files of each folder name, and reuses any whose size and time match.
            context = folder / build.tag.partition(":")[2]
            copy_context(build.files, context)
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
            env = {**os.environ, **own, **engine_variables(self._engine.effective_endpoint)}
            code, _, build.output = run_program(
                [*argv, str(context)], env, deadline, self._resources.check_open
            )
        if code:
            if line := re.search(r"^Dockerfile:(\d+)$", build.output, re.MULTILINE):
                build.at, build.output = build.instruction_at(int(line[1])), build.output[: line.start()]
            raise build.step_failure("")


def has_buildkit(engine: Engine) -> bool:
    setting = os.environ.get("DOCKER_BUILDKIT", "")
    if setting == "0" or engine.is_podman or not shutil.which("docker"):
        return False
    return setting == "1" or (api_version(engine) >= _BUILDKIT_API and plugin("buildx") is not None)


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
