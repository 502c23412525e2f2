"""What the tool loop adds, against a scripted model on loopback."""

import tempfile
import threading
import time
from pathlib import Path

from benchmarks.commands import Ran, run_job
from benchmarks.figures import Figure
from runner.agents.trajectory import TrajectoryWriter
from runner.models.messages import ToolCall
from tests.support.bundles import write_task
from tests.support.model_server import ModelServer, Say

SOLVE = ("bash", {"command": "echo 42 > answer.txt"})
CALLS, TRIALS = 100, 64


def measure() -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        task = write_task(Path(folder, "trivial"))
        added = [(_agent_seconds(task, CALLS + 1) - _agent_seconds(task, 1)) / CALLS * 1000 for _ in range(3)]
        # The model answers nobody until all are waiting on it, so the job ends only if all ran at once.
        everyone = threading.Barrier(TRIALS, timeout=120)
        together = _run(task, 1, everyone.wait, "-k", TRIALS, "-n", TRIALS)
    note = f"the whole command took {together.seconds:.1f} s and {together.peak_mb:.0f} MB"
    return [
        Figure("One more tool call", added, "ms", at_most=10),
        Figure("Trials waiting on a model at once", [len(together.trials)], "trials", at_least=64, note=note),
        *_saving_a_trajectory(),
    ]


def _saving_a_trajectory() -> list[Figure]:
    """100 turns with token ids, whose prompt grows by 1,000 tokens in each."""
    ids, seconds, written = list(range(10_000, 110_000)), [], []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            began, before = time.process_time(), _bytes_written()
            trajectory = TrajectoryWriter(Path(folder), name="model", version="1")
            for turn in range(1, 101):
                tokens = {"prompt_token_ids": ids[: 1000 * turn], "completion_token_ids": ids[:200]}
                trajectory.reply("", calls=[ToolCall(str(turn), *SOLVE)], logprobs=[-0.5] * 200, **tokens)
                trajectory.result(str(turn), "x" * 3000)
            trajectory.finish("finished")
            seconds.append(time.process_time() - began)
            written.append((_bytes_written() - before) / 2**20)
            note = f"the file has {Path(folder, 'trajectory.json').stat().st_size / 2**20:.0f} MiB"
    return [
        Figure("Saving a 100-turn trajectory with token ids, CPU", seconds, "s", at_most=2),
        Figure("Saving a 100-turn trajectory with token ids, written", written, "MiB", at_most=70, note=note),
    ]


def _bytes_written() -> int:
    return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])


def _agent_seconds(task: Path, calls: int) -> float:
    """The second trial's, since the first also imports the vendor's client."""
    trial = _run(task, calls, lambda: None, "-k", 2, "-n", 1).trials[1]
    return sum(span.seconds for span in trial.timings if span.phase == "agent")


def _run(task: Path, calls: int, wait, *options: object) -> Ran:
    def model(asked):
        wait()
        return Say("Done.") if asked.results else Say(calls=[SOLVE] * calls)

    with ModelServer(model) as server:
        return run_job(task, "-m", "openai/scripted", *options, env=server.env())
