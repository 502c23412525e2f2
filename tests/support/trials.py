"""Running one trial in process, on a back end that the tests share."""

import tempfile
from contextlib import contextmanager
from pathlib import Path
from textwrap import dedent

from runner.agents.spec import AgentSpec
from runner.bundle.load import load_task
from runner.environment.host import Host
from runner.environment.settings import TrialSettings
from runner.grading.verifier import Verifier
from runner.trial import run
from runner.trial.spec import TrialSpec, default_seed
from tests.support.bundles import DOCKERFILE
from tests.support.needs import missing


def run_trial(backend, bundle, agent="oracle", *, script=None, seed=None, hooks=None, host=None, **settings):
    """`script` is the text of an agent. The result's `dir` holds the logs."""
    task, folder = load_task(bundle), Path(tempfile.mkdtemp(dir=bundle.parent))
    if script is not None:
        (folder / "solve.sh").write_text(dedent(script))
        agent = f"script:{folder / 'solve.sh'}"
    seed = default_seed(task) if seed is None else seed
    spec = TrialSpec(task, AgentSpec(name=agent), TrialSettings(**settings), seed)
    result = run.run_trial(host or Host(backend), spec, folder, hooks)
    if result.error and result.error.kind == "UnsupportedError":
        missing(result.error.cause)
    result.dir = folder
    return result


def before_tests(monkeypatch, action):
    """Call `action(sandbox, number)` in the tests' container, just before each run. Returns the runs."""
    ready, runs = Verifier.ready, []

    @contextmanager
    def interrupted(self, work, folder):
        with ready(self, work, folder) as prepared:
            runs.append(folder.name)
            action(prepared[0], len(runs))
            yield prepared

    monkeypatch.setattr(Verifier, "ready", interrupted)
    return runs


def scored(result):
    assert result.status == "graded", result.error
    return result.score


def failed(result):
    """The phase and the cause of a trial that must have no score."""
    assert (result.status, result.score) == ("error", None), result
    return f"{result.error.phase}: {result.error.cause}"


def check(condition):
    """A test.sh that gives 1 if the shell condition holds."""
    return (
        f"#!/bin/bash\nif {{ {condition}; }} >&2; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n"
    )


def two_steps(first="", second="", top="", environment=""):
    """The files that make the trivial task one of two steps, `a` and `b`, with more of task.toml for each."""
    return {
        "task.toml": f'{top}\n[environment]\nnetwork_mode = "no-network"\n{environment}\n'
        f'[[steps]]\nname = "a"\n{first}\n[[steps]]\nname = "b"\n{second}\n',
        "instruction.md": None,
        "steps/a/instruction.md": "First.\n",
        "steps/b/instruction.md": "Second.\n",
    }


def without_bash():
    """The files of a task whose image has only sh, as Alpine's has."""
    return {
        "environment/Dockerfile": f"{DOCKERFILE}RUN rm -f /bin/bash /usr/bin/bash\n",
        "tests/test.sh": "#!/bin/sh\necho 0 > /logs/verifier/reward.txt\n",
    }


def kinds(result):
    return [flag.kind for flag in result.flags]
