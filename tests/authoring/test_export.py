"""Exported bundles, run here in shared mode as Harbor would run them. tests/harbor has the real thing."""

import shutil
import tomllib
from pathlib import Path

import pytest

from runner.bundle.contents import digest_of
from runner.bundle.load import load_task
from tests.authoring.exportable import SPY, write_relay
from tests.support.bundles import BASE, DOCKERFILE, OFFLINE, write_task
from tests.support.cli import runner
from tests.support.trials import check, run_trial, scored, two_steps

FLAGSHIP = Path(__file__).parents[2] / "tasks/pf-e2e-change-request"

pytestmark = pytest.mark.usefixtures("native")


def export(task, seeds=None, folder="exported"):
    done = runner(
        "export", task, *(["--seeds", seeds] if seeds else []), "-o", task.parent / folder, expect=0
    )
    return [Path(line) for line in done.stdout.splitlines()]


def rewards(result):
    assert result.status == "graded", result.error
    return [(step.reward, {**step.rewards, "reward": step.reward}) for step in result.steps]


@pytest.mark.slow
@pytest.mark.parametrize(("trap", "earned"), [(None, [1, 1]), ("regenerate", [1, 0.3])])
def test_the_flagship_earns_the_same_in_each_step(native, tmp_path, trap, earned):
    task = shutil.copytree(FLAGSHIP, tmp_path / "flagship")
    shutil.copy(FLAGSHIP.parent / "CONVENTIONS.md", tmp_path)
    if trap:
        shutil.copytree(task / "traps" / trap, task / "solution", dirs_exist_ok=True)
    (bundle,) = export(task, "2")
    there = run_trial(native, bundle)
    assert [(step.verifier_mode, step.reward) for step in there.steps] == [("shared", one) for one in earned]
    assert rewards(there) == rewards(run_trial(native, task, seed=2))
    plain = load_task(bundle)
    assert (plain.seeded, plain.uses, plain.conventions, plain.warnings) == (False, {}, None, ())
    assert [step.prompt for step in plain.steps] == [step.prompt for step in load_task(task).steps]
    assert tomllib.loads((bundle / "task.toml").read_text())["environment"]["network_mode"] == "no-network"


@pytest.mark.slow
@pytest.mark.parametrize("separate", [False, True])
def test_the_tests_get_history_and_private_data_and_the_agent_does_not(native, tmp_path, separate):
    task = write_relay(tmp_path / "task", separate=separate, also=SPY)
    (bundle,) = export(task, "7")
    there = run_trial(native, bundle)
    assert [step.rewards["reward"] for step in there.steps] == [1, 0.75]
    assert rewards(there) == rewards(run_trial(native, task, seed=7))
    assert (there.dir / "steps/a/agent/found").read_text() == "/app/today\n"
    assert (there.dir / "steps/b/agent/found").read_text() == "/app/today\n/app/tomorrow\n"


def test_a_failed_gate_caps_the_reward_that_is_added(native, tmp_path):
    (bundle,) = export(write_relay(tmp_path / "task", also="echo wrong > out/second\n"), "7")
    assert [step.rewards["reward"] for step in run_trial(native, bundle).steps] == [1, 0.1]


def test_a_writer_that_the_agent_leaves_running_is_ended_before_the_tests(native, tmp_path):
    (bundle,) = export(write_relay(tmp_path / "task"), "7")
    writer = """(while :; do echo '{"reward": 1}' > /logs/verifier/reward.json; done) &> /dev/null &"""
    assert scored(run_trial(native, bundle, script=writer)) == 0


@pytest.mark.parametrize(
    "cheat", ["mkdir out; ln -s /tests/private/answer out/answer", "ln -s /tests/private out"]
)
def test_a_link_to_the_answer_earns_nothing(native, tmp_path, cheat):
    files = {
        "record.yaml": "outputs: [{path: /app/out/answer}]\n",
        "seed/generate.sh": "mkdir /out/private; echo 42 > /out/private/answer\n",
        "tests/test.sh": check("cmp out/answer /tests/private/answer"),
    }
    (bundle,) = export(write_task(tmp_path / "task", files), "0")
    assert scored(run_trial(native, bundle, script="mkdir out; echo 42 > out/answer")) == 1
    assert scored(run_trial(native, bundle, script=cheat)) == 0


SEEDED = "mkdir -p /out/root/app; echo $RUNNER_SEED > /out/root/app/n; chmod 640 /out/root/app/n\n"
SHAPES = {
    "arg": {"environment/Dockerfile": f"{DOCKERFILE}ARG A=1 \\\n  SEED=0\nRUN echo $((SEED * A)) > n\n"},
    "prebuilt": {
        "task.toml": f'{OFFLINE}docker_image = "{BASE}"\nworkdir = "/app"\n',
        "environment/Dockerfile": None,
        "environment/given": "",
        "seed/generate.sh": SEEDED,
        "solution/solve.sh": "test -f given && cp n answer.txt\n",
    },
    "top-level": {
        "environment/Dockerfile": None,
        "Dockerfile": f"{DOCKERFILE}COPY . .\n",
        ".dockerignore": "*\n!given\n",
        "given": "",
        "seed/generate.sh": SEEDED,
        "solution/solve.sh": '[ "$(echo *) $(stat -c %a n)" = "given n 640" ] && cp n answer.txt\n',
    },
    "delivered": {"seed/generate.sh": SEEDED.replace("root/app", "steps/main/workdir")},
}


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
def test_each_way_to_define_an_image_gets_the_seed(native, tmp_path, shape):
    files = {
        "solution/solve.sh": "cp n answer.txt\n",
        "tests/test.sh": check("grep -x 5 answer.txt && test $RUNNER_SEED = 5"),
    }
    (bundle,) = export(write_task(tmp_path / "task", {**files, **SHAPES[shape]}), "5")
    assert scored(run_trial(native, bundle)) == 1


def test_min_reward_finds_a_lone_key_and_the_strategy_moves_to_the_root(native, tmp_path):
    top = '[task]\nname = "a/b"\nmulti_step_reward_strategy = "final"'
    lone = """echo '{"a \\"b\\": c": true}' > /logs/verifier/reward.json\n"""
    (bundle,) = export(
        write_task(tmp_path / "task", {**two_steps("min_reward = 1", top=top), "tests/test.sh": lone})
    )
    assert run_trial(native, bundle).steps[0].rewards == {"reward": 1, 'a "b": c': 1}
    settings = tomllib.loads((bundle / "task.toml").read_text())
    assert (settings["multi_step_reward_strategy"], settings["task"]) == ("final", {"name": "a/b"})
    assert "agent" not in settings["steps"][0]


@pytest.mark.slow
def test_a_seed_always_gives_the_same_bundle(tmp_path):
    task = write_relay(tmp_path / "task")
    first, again = export(task), export(task, "0", "again")
    assert [bundle.name for bundle in first] == [f"task-seed-{seed}" for seed in range(5)]
    digests = [digest_of(bundle, {}, None) for bundle in [*again, *first]]
    assert (digests[0], len(set(digests))) == (digests[1], 5)


@pytest.mark.parametrize(
    ("generator", "output", "code", "cause"),
    [
        ("true", "taken", 2, "task-seed-0 exists"),
        ("true", "task/inside", 2, "inside the task"),
        ("echo broken; exit 1", "out", 1, "broken"),
        ("mkdir /out/private; ln -s /etc/hostname /out/private/a", "out", 2, "a link that leaves"),
    ],
)
def test_what_cannot_be_exported_leaves_nothing(tmp_path, generator, output, code, cause):
    write_task(tmp_path / "task", {"seed/generate.sh": generator})
    (tmp_path / "taken/task-seed-0").mkdir(parents=True)
    assert cause in runner("export", "task", "-o", output, cwd=tmp_path, expect=code).stderr
    assert [path.name for path in (tmp_path / output).rglob("*")] == ["task-seed-0"] * (output == "taken")
