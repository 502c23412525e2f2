"""What `docker login` saved."""

import base64
import json
import subprocess

from runner.common.errors import InputError
from runner.common.files import read_json
from runner.common.paths import docker_config
from runner.sandbox.image.references import HUB

_HUB_KEY = "https://index.docker.io/v1/"
# In place of a user's name, this says that the password is a token to trade for another.
IDENTITY_TOKEN = "<token>"


def credentials(registry: str) -> tuple[str, str] | None:
    """The user and password for this registry, from Docker's config or the helper that it names."""
    path = docker_config() / "config.json"
    if not path.exists():
        return None
    config = read_json(path)
    server = _HUB_KEY if registry == HUB else registry
    try:
        helper = (config.get("credHelpers") or {}).get(server) or config.get("credsStore")
        if helper and (found := _ask_helper(helper, server)):
            return found
        for key, entry in (config.get("auths") or {}).items():
            if _host(key) in (_host(server), registry):
                if entry.get("identitytoken"):
                    return IDENTITY_TOKEN, entry["identitytoken"]
                user, _, password = base64.b64decode(entry.get("auth", "")).decode().partition(":")
                if user := user or entry.get("username"):
                    return user, password or entry.get("password", "")
    except (AttributeError, TypeError, ValueError):
        raise InputError(f"{path}: the login for {registry} is damaged. Run `docker login` again.") from None
    return None


def _host(key: str) -> str:
    return key.rpartition("://")[2].partition("/")[0]


def _ask_helper(helper: str, server: str) -> tuple[str, str] | None:
    """A helper that is missing or knows nothing leaves public images within reach."""
    try:
        done = subprocess.run(
            [f"docker-credential-{helper}", "get"], input=server.encode(), capture_output=True, timeout=30
        )
        answer = json.loads(done.stdout)
        return answer["Username"], answer["Secret"]
    except (OSError, subprocess.TimeoutExpired, ValueError, KeyError, TypeError):
        return None
