"""A warm trial whose tests install a package: with the install cache, without, and with it in the image."""

import tempfile
from pathlib import Path

from benchmarks.commands import run_job
from benchmarks.figures import Figure
from benchmarks.real_work import GRADE, INSTALLS, PYTEST, RUN_PYTEST
from tests.support.bundles import DOCKERFILE, write_task

TRIALS = 4
UV = "RUN pip install uv\nENV UV_NATIVE_TLS=1\n"
# More of the Dockerfile, the install, and the rest of the tests.
INSTALLERS = {
    "pip": ("", f"pip install {PYTEST}", RUN_PYTEST),
    "uv pip": (UV, f"uv pip install --system {PYTEST}", RUN_PYTEST),
    "apt": ("", "apt-get update && apt-get install -y jq", f"if jq -e '. == 42' answer.txt >&2; {GRADE}"),
}


def measure() -> list[Figure]:
    figures = []
    for name, (image, install, tests) in INSTALLERS.items():
        with tempfile.TemporaryDirectory() as folder:
            installing = _task(Path(folder, "installing"), image, f"{install}\n{tests}")
            in_image = _seconds(
                _task(Path(folder, "in-image"), f"{image}RUN {install}\n", tests), cached=False
            )
            cached, uncached = (
                _seconds(installing, cached=True),
                _seconds(installing, "--no-install-cache", cached=False),
            )
        ratios = [ours / least for ours, least in zip(cached, in_image, strict=True)]
        figures += [
            Figure(f"{name}: the packages in the image", in_image, "s"),
            Figure(f"{name}: from the install cache", cached, "s"),
            Figure(f"{name}: installed in each trial", uncached, "s"),
            Figure(f"{name}: the cache over the image", ratios, "x", at_most=2 if name == "pip" else None),
        ]
    return figures


def _task(folder: Path, image: str, tests: str) -> Path:
    files = {
        "task.toml": "",
        "environment/Dockerfile": DOCKERFILE + image,
        "tests/test.sh": f"#!/bin/bash\n{tests}",
    }
    return write_task(folder, INSTALLS | files)


def _seconds(task: Path, *options: str, cached: bool) -> list[float]:
    """Of each trial but the first, which builds and fills."""
    trials = sorted(run_job(task, "-k", TRIALS, "-n", 1, *options).trials, key=lambda trial: trial.attempt)
    for trial in trials:
        use = trial.steps[0].install_cache
        assert trial.score == 1 and bool(use and use.used) == cached, (trial.score, trial.error, use)
    return [sum(span.seconds for span in trial.timings) for trial in trials[1:]]
