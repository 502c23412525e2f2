"""Trials one at a time from async code, for training loops."""

import asyncio
import json
import os
import shutil
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from runner.agents.choose import make_agent
from runner.agents.custom import CustomAgent, UserAgent
from runner.agents.protocol import Agent
from runner.agents.spec import AgentSpec
from runner.agents.workbench import on_a_thread
from runner.bundle.load import load_task
from runner.bundle.task import Task
from runner.common.cancel import Cancel
from runner.common.errors import InputError, RunnerError
from runner.environment.host import Host, open_host
from runner.environment.settings import TrialSettings
from runner.job.guards import EditWatch, signature
from runner.job.settings import agent_specs, job_settings
from runner.records import store
from runner.records.trajectory import FILE_NAME
from runner.records.trial import TrialResult, step_folder
from runner.trial.admission import admit, check_runs_here
from runner.trial.advice import advising
from runner.trial.episode import Hooks
from runner.trial.run import run_trial
from runner.trial.spec import TrialSpec, default_seed


@dataclass(frozen=True)
class Rollout:
    """What `Session.trial` returns."""

    # Its status, error, steps and reasons. `dir` is None unless the session keeps trials.
    result: TrialResult
    # By step, in ATIF. A script leaves none.
    trajectories: dict[str, dict[str, Any]]

    @property
    def score(self) -> float | None:
        """None for an error, which is not a zero."""
        return self.result.score

    @property
    def rewards(self) -> dict[str, float]:
        """Each metric, and the score as `reward`."""
        return {**self.result.metrics, **({} if self.score is None else {"reward": self.score})}


class Session:
    """Holds a back end open, and runs up to `concurrency` trials at once. It installs no signal handlers."""

    def __init__(
        self,
        *,
        concurrency: int = 4,
        backend: str | None = None,
        keep_in: str | os.PathLike[str] | None = None,
        pass_variables: bool = False,
    ) -> None:
        if concurrency < 1:
            raise InputError(f"concurrency is {concurrency}. Give 1 or more.")
        self._backend, self._pass_variables = backend, pass_variables
        self._keep_in = Path(os.path.expanduser(keep_in)).resolve() if keep_in is not None else None
        self._slots = asyncio.Semaphore(concurrency)
        self._host: Host | None = None
        self._running: dict[asyncio.Future[Rollout], Cancel] = {}
        self._tasks: dict[str, Task] = {}
        self._loading, self._edits = threading.Lock(), EditWatch()

    async def __aenter__(self) -> Self:
        with advising():
            self._host = await on_a_thread(lambda: open_host(self._backend, TrialSettings()))
        return self

    async def __aexit__(self, *_: object) -> None:
        host, self._host, running = self._host, None, dict(self._running)

        def close() -> None:
            for cancel in running.values():
                cancel.request("The session was closed.")
            if host:
                host.backend.close()

        await on_a_thread(close)
        await asyncio.gather(*running, return_exceptions=True)

    async def trial(
        self,
        task: str | os.PathLike[str],
        *,
        row: str | int | None = None,
        seed: int | None = None,
        agent: "str | UserAgent | None" = None,
        model: str | None = None,
        base_url: str | None = None,
        options: dict[str, Any] | None = None,
        max_turns: int | None = None,
    ) -> Rollout:
        """Run one trial. `agent` is an object, or what `-a` takes. Cancelling this ends its sandboxes.

        A table task needs `row`, the id of one of its rows.
        """
        agents, models = [] if agent is None else [agent], [model] if model else []
        specs = agent_specs(agents, models, base_url=base_url, options=options, max_turns=max_turns)
        if len(specs) > 1:
            raise InputError(f"{agent} takes no model, so it has no use for {model}. Give one of the two.")
        checked = job_settings({"agents": specs, "seeds": None if seed is None else [seed]})
        # A plain int now, whatever kind of number it came as.
        spec, seed = checked.agents[0], checked.seeds[0] if checked.seeds else None
        own = None if spec.instance is None else CustomAgent(spec, asyncio.get_running_loop())
        async with self._slots:
            if (host := self._host) is None:
                raise InputError(
                    "The session is not open. Use it as `async with runner.Session() as session`."
                )
            cancel = Cancel()
            running = on_a_thread(
                lambda: self._run(host, self._load(os.fspath(task), row), seed, spec, own, cancel)
            )
            self._running[running] = cancel
            running.add_done_callback(self._forget)
            try:
                return await asyncio.shield(running)
            except asyncio.CancelledError:
                await on_a_thread(lambda: cancel.request("The trial was cancelled."))
                raise

    def _forget(self, running: asyncio.Future[Rollout]) -> None:
        del self._running[running]
        # Looked at, so that asyncio does not complain of a cancelled trial's exception.
        with suppress(asyncio.CancelledError):
            running.exception()

    def _run(
        self,
        host: Host,
        task: Task,
        seed: int | None,
        spec: AgentSpec,
        own: Agent | None,
        cancel: Cancel,
    ) -> Rollout:
        agent = own or make_agent(spec)
        agent.check(task)
        settings = admit([task], [spec], TrialSettings(), lambda names: self._pass_variables)
        check_runs_here(task.name, task, host, settings)
        trial = TrialSpec(task, spec, settings, default_seed(task) if seed is None else seed)
        if self._keep_in:
            self._keep_in.mkdir(parents=True, exist_ok=True)
        folder = (
            store.new_trial_folder(self._keep_in, task.name) if self._keep_in else Path(tempfile.mkdtemp())
        )
        try:
            result = run_trial(host, trial, folder, Hooks(cancel), agent)
            if self._keep_in:
                store.write_trial(folder, result)
            if result.status == "cancelled":
                raise RunnerError(cancel.reason)
            files = {
                one.name: step_folder(folder, one.name, len(task.steps)) / "agent" / FILE_NAME
                for one in task.steps
            }
            written = {name: file for name, file in files.items() if file.is_file() and not spec.is_script}
            return Rollout(result, {name: json.loads(file.read_bytes()) for name, file in written.items()})
        finally:
            if not self._keep_in:
                shutil.rmtree(folder, ignore_errors=True)

    def _load(self, path: str, row: str | int | None) -> Task:
        # One relative path can lead to another task later, as can a link.
        place = os.path.realpath(path)
        with self._loading:
            known = self._tasks.get(place)
            if known is None or self._edits.edited(known, signature(known)):
                self._tasks[place] = load_task(path)
            return self._tasks[place].for_row(None if row is None else str(row))
