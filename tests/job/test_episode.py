"""The public Episode, as a trainer uses it."""

import asyncio
import functools
import gc
import inspect
import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import asynccontextmanager

import pytest

import runner
from runner.common.errors import RunnerWarning
from runner.job import slots
from runner.records.changes import read_changes
from runner.report.merge import merge
from runner.sandbox.native import snapshots
from runner.trial.stepper import Stepper
from tests.agents.test_mcp import FILES as WITH_MCP_SERVER
from tests.support.bundles import BASE, OFFLINE, write_task
from tests.support.sandboxes import eventually
from tests.support.trials import check, kinds, two_steps
from tests.trial.test_cheats import PYTHON_TEST, REPLACE_PYTHON

SOLVE = "echo 42 > /app/answer.txt"


def in_a_loop(test):
    return functools.wraps(test)(lambda **given: asyncio.run(test(**given)))


@asynccontextmanager
async def opened(folder, files=None, backend=None, **settings):
    async with runner.Session(backend=backend and backend.name, keep_in=folder / "kept") as session:
        yield await session.episode(write_task(folder / "task", files), **settings)


async def said(episode, command):
    done = await episode.exec(command)
    assert done.exit_code == 0, done
    return done.output.strip()


def calls(rollout, step="main"):
    steps = rollout.trajectories[step]["steps"]
    return [call["arguments"]["command"] for one in steps for call in one.get("tool_calls", ())]


@in_a_loop
async def test_a_fork_has_the_past_shares_no_future_and_outlives_its_parent(backend, tmp_path):
    async with opened(tmp_path, backend=backend) as parent:
        assert (parent.instruction.strip(), parent.step) == ("Write 42 to /app/answer.txt.", "main")
        await parent.exec(first := "echo 4 > answer.txt; echo '127.0.0.9 mine' >> /etc/hosts")
        right, wrong = await parent.fork(), await parent.fork()
        await parent.exec("rm answer.txt")
        await parent.close()
        await right.exec(second := "sed -i s/4/42/ answer.txt; grep -c mine /etc/hosts > count")
        assert (await right.read_file("count"), await wrong.read_file("answer.txt")) == ("1\n", "4\n")
        assert (right.done, right.rollout) == (False, None)
        assert [(await one.submit()).reward for one in (right, wrong)] == [1, 0]
        assert right.done and right.rollout.rewards == {"reward": 1}
        steps = right.rollout.trajectories["main"]["steps"]
        assert [one["tool_calls"][0]["arguments"].get("command") for one in steps[1:]] == [
            first,
            second,
            None,
        ]
        assert len({one["tool_calls"][0]["tool_call_id"] for one in steps[1:]}) == 3
        with pytest.raises(runner.InputError, match="is done"):
            await right.exec("true")
        with pytest.raises(runner.RunnerError, match="closed"):
            await parent.fork()
    job = runner.load_job(tmp_path / "kept")
    assert (job.problems, [(one.attempt, one.score) for one in merge([job]).trials]) == ([], [(1, 1), (2, 0)])


@pytest.mark.parametrize(
    ("backend", "mode"),
    [("native", "snapshot"), ("native", "shared"), ("docker", "snapshot")],
    indirect=["backend"],
)
@in_a_loop
async def test_a_cheat_made_before_a_fork_is_found_undone_and_stored(backend, tmp_path, monkeypatch, mode):
    monkeypatch.setattr(snapshots, "MERGED_AT_ONCE", 2)
    # As on an engine whose layers are out of reach.
    monkeypatch.setattr("runner.sandbox.docker.containers.sandbox.read_changes", lambda *_: None)
    async with opened(tmp_path, PYTHON_TEST, backend, verifier_mode=mode) as episode:
        await episode.exec(f"echo 7 > answer.txt; {inspect.cleandoc(REPLACE_PYTHON)}")
        for number in range(5 if backend.name == "native" else 1):
            async with episode:
                episode = await episode.fork()
            await episode.exec(f"touch {number}")
        step = await episode.submit()
    result = episode.rollout.result
    assert (step.reward, result.score_as_graded, kinds(result)) == (0, 1, ["tampering"])
    stored = {one.path for one in read_changes(result.dir).changes}
    assert {"/app/answer.txt", "/app/0", f"/app/{number}", "/usr/local/bin/python3"} <= stored


@in_a_loop
async def test_a_fork_in_a_later_step_undoes_a_change_to_a_delivered_file(tmp_path):
    files = {
        **two_steps(),
        "steps/a/workdir/rule": "false",
        "record.yaml": "outputs:\n  - {path: /app/answer.txt, step: a}\n",
        "tests/test.sh": check(
            "[ $RUNNER_STEP = a ] || grep 42 /history/a/app/answer.txt && { . ./rule || [ -e done ]; }"
        ),
        "solution/solve.sh": f"{SOLVE}; touch /app/done",
    }
    async with opened(tmp_path, files, verifier_mode="snapshot", protect="/app/rule") as episode:
        await episode.exec(SOLVE)
        assert (await episode.submit()).name == "a"
        assert (episode.done, episode.step, episode.instruction.strip()) == (False, "b", "Second.")
        honest = await episode.fork()
        await episode.exec("echo true > rule")
        cheat = await episode.fork()
        await episode.close()
        await honest.exec("touch done")
        assert [(await one.submit()).reward for one in (honest, cheat)] == [1, 0]
    assert (kinds(honest.rollout.result), kinds(cheat.rollout.result)) == ([], ["tampering"])
    assert (calls(cheat.rollout, "a"), calls(cheat.rollout, "b")) == ([SOLVE], ["echo true > rule"])


@in_a_loop
async def test_running_processes_are_left_behind_only_on_request(backend, tmp_path):
    sleeping = "cat /proc/[0-9]*/comm 2>/dev/null | grep -c '^sleep$' || true"
    async with opened(tmp_path, backend=backend) as episode:
        await episode.exec(f"{SOLVE}; sleep 600 >/dev/null 2>&1 &")
        with pytest.raises(runner.InputError, match="leave_processes"):
            await episode.fork()
        branch = await episode.fork(leave_processes=True)
        assert (await said(episode, sleeping), await said(branch, sleeping)) == ("1", "0")
        step = await branch.submit()
    assert step.reward == 1 and "left running processes" in step.notes[0]


@in_a_loop
async def test_the_deadline_counts_only_time_in_the_sandbox_and_a_fork_inherits_it(tmp_path):
    async with opened(
        tmp_path, {"task.toml": OFFLINE + "[agent]\ntimeout_sec = 1"}, timeout_multiplier=2
    ) as episode:
        await asyncio.sleep(0.1)
        assert episode.seconds_left == 2
        await episode.exec(f"sleep 0.2; {SOLVE}")
        left, branch = episode.seconds_left, await episode.fork()
        assert branch.seconds_left == left <= 1.8
        assert (await branch.exec("sleep 600")).timed_out
        with pytest.raises(runner.InputError, match="submit"):
            await branch.exec("true")
        assert episode.seconds_left == left
        steps = [await one.submit() for one in (episode, branch)]
    assert [(one.stop, one.reward) for one in steps] == [("finished", 1), ("timeout", 1)]


@in_a_loop
async def test_open_episodes_hold_no_slot_or_thread_and_leave_nothing(tmp_path):
    task = write_task(tmp_path / "task", {"task.toml": ""})
    async with runner.Session(concurrency=1) as session:
        await (await session.episode(task)).close()
        host, threads = session._hosts[frozenset()], threading.active_count()
        store = host.backend.runtime.store
        layers = set(os.listdir(store.folder / store.run_folder))
        episodes = await asyncio.gather(*(session.episode(task) for _ in range(4)))
        episodes += await asyncio.gather(*(one.fork() for one in episodes))
        assert await asyncio.gather(*(said(one, "echo up") for one in episodes)) == ["up"] * 8
        eventually(lambda: threading.active_count() <= threads + 1)
        await asyncio.gather(*(one.close() for one in episodes))
        eventually(lambda: set(os.listdir(store.folder / store.run_folder)) <= layers)
        assert not os.listdir(host.scratch)
        del episodes
        await asyncio.sleep(0)
        gc.collect()
        assert not [
            one for one in gc.get_objects() if isinstance(one, Stepper) and one.episode.scope.host is host
        ]


@in_a_loop
async def test_the_callers_exception_and_a_cancelled_call_give_no_result(tmp_path):
    async with opened(tmp_path) as episode:
        crashed = await episode.fork()
        with pytest.raises(ZeroDivisionError):
            async with crashed:
                await crashed.exec(f"echo {1 / 0}")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(episode.exec("sleep 600"), 0.3)
        with pytest.raises(runner.RunnerError, match="cancelled"):
            await episode.submit()
        assert (crashed.rollout, episode.rollout) == (None, None)
    assert os.listdir(tmp_path / "kept") == ["config.json"]


@in_a_loop
async def test_a_fault_of_the_machine_is_no_zero_and_a_wreck_is_one(tmp_path):
    async with opened(tmp_path, {"task.toml": OFFLINE + "storage_mb = 2"}) as episode:
        wrecked = await episode.fork()
        with pytest.raises(runner.RunnerError, match="storage limit"):
            await wrecked.exec("head -c 5M /dev/zero > big")
        await episode.exec(SOLVE)
        episode._assignment.sandbox.end()
        with pytest.raises(runner.RunnerError, match="ended"):
            await episode.exec("true")
        zero, error = await wrecked.submit(), await episode.submit()
    assert (zero.stop, zero.reward, wrecked.rollout.score) == ("wrecked", 0, 0)
    assert (error.status, error.reward, episode.rollout.score) == ("error", None, None)


@in_a_loop
async def test_a_task_that_cannot_be_set_up_and_a_wrong_setting_are_raised(tmp_path):
    task = write_task(tmp_path / "task", {**two_steps(), "steps/a/workdir/setup.sh": "echo no disk; exit 3"})
    async with runner.Session() as session:
        with pytest.raises(runner.RunnerError, match=r"(?s)setup phase.*no disk"):
            await session.episode(task)
        with pytest.raises(runner.InputError, match="no setting tamper"):
            await session.episode(task, tamper="undo")
        with pytest.raises(runner.InputError, match="timeout-multiplier"):
            await session.trial(task, timeout_multiplier=0)
    with pytest.raises(runner.InputError, match="not open"):
        await session.episode(task)


@in_a_loop
async def test_trials_and_episodes_take_the_commands_settings(tmp_path):
    files = {
        "environment/Dockerfile": "FROM example.invalid/base:1\nWORKDIR /app\n",
        "tests/test.sh": """echo '{"speed": 0.25, "size": 0.5}' > /logs/verifier/reward.json""",
    }
    task = write_task(tmp_path / "task", files)
    settings = {"replace_images": {"example.invalid/base:1": BASE}, "reward_key": "size"}
    async with runner.Session() as session:
        assert (await (await session.episode(task, **settings)).submit()).reward == 0.5
        result = (await session.trial(task, verifier_mode="shared", **settings)).result
    assert (result.score, result.steps[0].verifier_mode) == (0.5, "shared")


@in_a_loop
async def test_bytes_are_read_whole_and_seen_messages_are_stored_once(tmp_path):
    data, messages = bytes(range(256)) * 9, [{"role": "user", "content": "Go."}]
    async with opened(tmp_path) as episode:
        await episode.write_file("blob", data)
        assert await episode.read_bytes("blob") == data
        with pytest.raises(OSError, match="No such file"):
            await episode.read_bytes("absent")
        episode.record("One.", messages=messages, output_tokens=2)
        messages += [{"role": "assistant", "content": "One."}, {"role": "user", "content": "More."}]
        branch = await episode.fork()
        branch.record("Two.", messages=messages, output_tokens=3)
        assert (await branch.submit()).usage.output_tokens == 5
    extras = [one["extra"] for one in branch.rollout.trajectories["main"]["steps"] if "extra" in one]
    assert extras == [
        {"messages_kept": 0, "messages": messages[:1]},
        {"messages_kept": 1, "messages": messages[1:]},
    ]


@pytest.mark.slow
@in_a_loop
async def test_an_mcp_server_outlasts_the_callers_thinking_and_a_fork_starts_its_own(tmp_path):
    files = {**WITH_MCP_SERVER, "task.toml": WITH_MCP_SERVER["task.toml"] + "[agent]\ntimeout_sec = 4"}
    async with opened(tmp_path, files) as episode:
        (tool,) = await episode.list_tools()
        await asyncio.sleep(4)
        for one in (episode, await episode.fork(leave_processes=True)):
            assert (await one.call_tool(tool.name)).text == "The word is owl"
            assert (await one.submit()).stop == "finished"


@in_a_loop
async def test_a_writer_left_in_the_background_meets_the_storage_limit_between_calls(tmp_path):
    async with opened(tmp_path, {"task.toml": OFFLINE + "storage_mb = 2"}) as episode:
        sandbox = episode._assignment.sandbox
        eventually(lambda: sandbox._idle_since >= 0)
        await episode.exec("(sleep 0.3; head -c 5M /dev/zero > big) >/dev/null 2>&1 &")
        eventually(lambda: sandbox._stopped)
        assert (await episode.submit()).stop == "wrecked"


@in_a_loop
async def test_waiting_for_a_slot_that_never_comes_free_is_not_silent(monkeypatch):
    monkeypatch.setattr(slots, "STALL_SECONDS", 0.01)
    one = slots.Slots(1)
    with pytest.warns(RunnerWarning, match="higher concurrency"), pytest.raises(TimeoutError):
        async with asyncio.timeout(0.2), one.taken(), one.taken():
            pass


KILLED = """
import asyncio, sys, runner

async def main():
    async with runner.Session() as session:
        episode = await session.episode(sys.argv[1])
        await (await episode.fork()).exec("sleep 600 &")
        store = session._hosts[frozenset()].backend.runtime.store
        print(store.folder / store.run_folder, flush=True)
        await asyncio.sleep(600)

asyncio.run(main())
"""


def test_killing_the_trainer_leaves_nothing(tmp_path):
    task, scratch = write_task(tmp_path / "task"), tempfile.mkdtemp(dir=tmp_path)
    argv, env = [sys.executable, "-c", KILLED, task], {**os.environ, "TMPDIR": scratch}
    with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, text=True) as trainer:
        layers = trainer.stdout.readline().strip()
        assert os.listdir(layers) and os.listdir(scratch)
        trainer.send_signal(signal.SIGKILL)
    eventually(lambda: not os.listdir(scratch) and not os.path.exists(layers))
