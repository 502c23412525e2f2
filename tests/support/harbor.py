"""The real Harbor, from its own environment, on the engine that DOCKER_HOST names."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from runner.sandbox.protocol import ImageSource
from tests.support.bundles import BASE

BIN = Path(__file__).parents[2] / ".venv-harbor" / "bin"
NOT_INSTALLED = "Harbor is not installed. Run `make setup-harbor`."
# As it comes, Harbor waits ten seconds for each container to stop, and makes a network for each trial.
QUICK_STOP = "services:\n  main:\n    stop_grace_period: 0s\n"
TUNED = f"{QUICK_STOP}    network_mode: none\n"
NATIVE = ("-e", "runner.integrations.harbor:NativeEnvironment")


def installed():
    return (BIN / "harbor").exists()


def environment():
    # The classic builder, since a private engine may have no buildx.
    quiet = {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "DOCKER_BUILDKIT": "0"}
    return {**os.environ, **quiet}


def docker_cli(*arguments):
    done = subprocess.run(["docker", *map(str, arguments)], env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def tagged(docker, source):
    """A name under which Harbor finds an image that our back end has made or chosen."""
    image = docker.build(source, lambda line: None)
    name = f"runner-for-harbor:{image.id.removeprefix('sha256:')[:12]}"
    docker_cli("tag", image.id, name)
    return name


def without_registry(docker, source, copy, dockerfile=None):
    """Copy bundles so that Harbor needs no registry and no package index for them.

    The base becomes the image that runner uses for it, and the text of `dockerfile` the image built from
    it. An offline task becomes public, since Harbor pulls an image to cut the network; TUNED cuts it instead.
    """
    changes = {'network_mode = "no-network"': 'network_mode = "public"'}
    if dockerfile:
        built = tagged(docker, ImageSource(dockerfile=dockerfile, context=dockerfile.parent))
        changes[dockerfile.read_text()] = f"FROM {built}\n"
    changes[BASE] = tagged(docker, ImageSource(reference=BASE))
    shutil.copytree(source, copy, symlinks=True)
    for name in ("task.toml", "Dockerfile", "docker-compose.yaml"):
        for file in copy.rglob(name):
            text = file.read_text()
            for old, new in changes.items():
                text = text.replace(old, new)
            file.write_text(text)
    return copy


def run_harbor(bundles, job, *options, override=None, env=None):
    """Run the oracle, with `override` laid over the compose project. The job goes to the folder `job`."""
    command = [BIN / "harbor", "run", "-p", bundles, "-o", job.parent, "--job-name", job.name, "-y", "-q"]
    if override:
        file = job.with_suffix(".yaml")
        file.write_text(override)
        command += ["--extra-docker-compose", file]
    done = subprocess.run(
        [*map(str, command), *map(str, options)],
        cwd=job.parent,
        env={**environment(), **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, (done.stdout + done.stderr)[-2000:]
    return job


def results(job):
    """Each trial's result.json. Both tools write these fields."""
    return [json.loads(file.read_text()) for file in sorted(job.glob("*/result.json"))]


def step_rewards(result):
    """For each step that ran, its rewards, or else the name of its error."""

    def outcome(step):
        if step["verifier_result"]:
            return step["verifier_result"]["rewards"]
        return step["exception_info"]["exception_type"]

    return [outcome(step) for step in result["step_results"] or [result]]
