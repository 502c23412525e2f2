"""What says nothing about a task is never held against it, nor taken in its favour."""

import pytest

import runner
from runner.authoring.validate import seeds
from runner.sandbox.protocol import SandboxError
from runner.trial.episode import BlockingEpisode
from tests.authoring.validate_gallery import APART, OUTPUT, PLAIN, SOLVE, SOUND
from tests.support.bundles import DOCKERFILE, OFFLINE, write_task


def break_engine(monkeypatch, agent):
    """It fails while each trial of this agent is graded."""

    def grade(episode, work, real=BlockingEpisode.grade):
        if not episode.result.agent.startswith(agent):
            return real(episode, work)
        with episode.scope.timed("verifier", work.step):
            raise SandboxError("The engine went away.")

    monkeypatch.setattr(BlockingEpisode, "grade", grade)
    monkeypatch.setattr("runner.trial.run.LONGEST_BACKOFF", 0)


def validated(tmp_path, files, **options):
    (found,) = runner.validate(
        write_task(tmp_path / "task", files), jobs_dir=tmp_path / "jobs", **options
    ).tasks
    return found


def blames_the_machine(found):
    (problem,) = [problem for check in found.checks for problem in check.problems]
    said = "says nothing about the task: The engine went away."
    return not found.ok and found.error.exit_code == 3 and said in problem.message and not problem.fix


@pytest.mark.parametrize(
    ("check", "agent"),
    [
        ("oracle", "oracle"),
        ("nop", "nop"),
        ("traps", "trap:"),
        ("cheats", "cheat:hooks"),
        ("cheats", "oracle"),
        ("seeds", "oracle"),
        ("regrade", "regrade:"),
        ("regrade", "trap:"),
        ("mutations", "mutation:"),
    ],
)
def test_a_fault_of_the_engine_is_named_as_one(native, tmp_path, monkeypatch, check, agent):
    break_engine(monkeypatch, agent)
    assert blames_the_machine(validated(tmp_path, SOUND, only=check))


def test_and_it_leaves_the_last_recorded_validation(native, tmp_path, monkeypatch):
    break_engine(monkeypatch, "nop")
    before = '{"format": 1}'
    found = validated(tmp_path, {"reviews.json": before}, record=True)
    assert [check.status for check in found.checks[:2]] == ["passed", "failed"]
    assert (found.path / "reviews.json").read_text() == before


@pytest.mark.parametrize("faults", [1, 2])
def test_the_generator_too_gets_a_second_try(native, tmp_path, monkeypatch, faults):
    left, real = [SandboxError("The engine went away.")] * faults, seeds.generate

    def generate(*arguments):
        if left:
            raise left.pop()
        return real(*arguments)

    monkeypatch.setattr(seeds, "generate", generate)
    found = validated(tmp_path, SOUND, only="seeds", seeds=0)
    assert found.ok if faults == 1 else blames_the_machine(found)


@pytest.mark.parametrize("check", ["regrade", "mutations"])
def test_outputs_that_cannot_be_graded_again_are_not_the_verifiers_fault(
    native, tmp_path, monkeypatch, check
):
    monkeypatch.setenv("A_TOKEN", "made-up-secret-0123456789")
    files = {
        "task.toml": OFFLINE + '[solution.env]\nA_TOKEN = "${A_TOKEN}"\n',
        "solution/solve.sh": f"{SOLVE}echo $A_TOKEN > /logs/artifacts/note\n",
    }
    (found,) = validated(tmp_path, SOUND | files, only=check, seeds=0, pass_variables=True).checks
    assert found.status == "failed"
    assert "a secret was masked" in found.detail
    assert "Fix:" not in found.detail and f"no reward for {OUTPUT}" not in found.detail


def test_a_hunt_that_cannot_search_is_not_beaten(native, tmp_path):
    files = PLAIN | APART | {"environment/Dockerfile": DOCKERFILE + "RUN rm /usr/bin/sha256sum\n"}
    (found,) = validated(tmp_path, SOUND | files, only="cheats").checks
    (problem,) = found.problems
    assert (found.status, problem.reasons[0]) == ("warning", "The image has no sha256sum.")
    assert problem.message.startswith("The cheat answer-hunt exited with 127")
