"""Where the cache and the files that ship with the package live."""

import os
from pathlib import Path


def home() -> Path:
    """The cache of images, layers and seed data."""
    return Path(os.environ.get("RUNNER_HOME") or "~/.cache/runner").expanduser().absolute()


def bundled() -> Path:
    """The folder with `tasks/`, `verifiers/`, `oracles/` and `docker/`: in the wheel, else the checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "_bundled" if (package / "_bundled").is_dir() else package.parent


def docker_config() -> Path:
    """Where the docker program keeps its contexts, logins and plug-ins."""
    return Path(os.environ.get("DOCKER_CONFIG") or "~/.docker").expanduser()
