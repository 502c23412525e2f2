"""What every test shares: a clean environment, one image cache, and the back ends."""

import os
import re
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from runner.common.errors import MachineError
from runner.sandbox.backends import NAMES, open_backend
from tests.support.needs import missing

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

PROVIDER_SETTING = re.compile(
    r"(ANTHROPIC|OPENAI|OLLAMA|CLAUDE|CODEX|AZURE|AWS)|.*_(API_KEY|BASE_URL|TOKEN)$"
)
for variable in [name for name in os.environ if PROVIDER_SETTING.match(name)]:
    del os.environ[variable]

# Kept between runs, since the stand-in base takes a minute to make.
HOME = Path(os.environ.get("RUNNER_TEST_HOME") or Path(tempfile.gettempdir(), f"runner-tests-{os.getuid()}"))
os.environ.update(
    RUNNER_HOME=str(HOME), RUNNER_PULL="never", RUNNER_BACKEND="native", DOCKER_CONFIG=str(HOME / "no-config")
)
# Tests use only an engine that they were given, never one that happens to be running.
os.environ.setdefault("DOCKER_HOST", f"unix://{HOME}/no-engine.sock")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if "docker" in item.fixturenames or parameters.get("backend") == "docker":
            item.add_marker(pytest.mark.slow)


def pytest_terminal_summary(terminalreporter):
    """One line for each reason. `-rs` gives one for each test, which is hundreds without Docker."""
    skipped = terminalreporter.stats.get("skipped", [])
    for reason, number in Counter(report.longrepr[2] for report in skipped).most_common():
        terminalreporter.line(f"{number} skipped: {reason.removeprefix('Skipped: ')}")


def opened(name):
    try:
        backend = open_backend(name)
    except MachineError as error:
        hint = " Set DOCKER_HOST: see docs/contributing/development.md." if name == "docker" else ""
        missing(f"{error}{hint}")
    yield backend
    backend.close()


@pytest.fixture(scope="session")
def native():
    yield from opened("native")


@pytest.fixture(scope="session")
def docker():
    yield from opened("docker")


@pytest.fixture(params=NAMES)
def backend(request):
    """Each back end in turn. Pick one with `-k native` or `-k docker`."""
    return request.getfixturevalue(request.param)
