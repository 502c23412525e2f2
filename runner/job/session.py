"""Trials and episodes one at a time from async code, for training loops."""

import asyncio
import os
import resource
import shutil
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self, TypedDict, Unpack

from runner.agents.choose import make_agent
from runner.agents.custom import CustomAgent, UserAgent
from runner.agents.protocol import Agent
from runner.agents.workbench import on_a_thread
from runner.bundle.load import load_task
from runner.bundle.task import Task, VerifierMode
from runner.common.cancel import Cancel
from runner.common.errors import InputError, RunnerError
from runner.common.scratch import ScratchFolder
from runner.environment.host import Host, open_host
from runner.environment.settings import TrialSettings
from runner.job.episode import Episode, EpisodePool
from runner.job.guards import EditWatch, signature
from runner.job.rollout import KeptJob, Rollout, read_trajectories
from runner.job.settings import JobSettings, agent_specs, job_settings
from runner.job.slots import Slots
from runner.records import store
from runner.trial.admission import admit, check_runs_here
from runner.trial.advice import advising
from runner.trial.episode import BlockingEpisode, Hooks
from runner.trial.run import run_trial
from runner.trial.spec import TrialSpec, default_seed
from runner.trial.stepper import Stepper

CLOSED = "The session was closed."
# An open episode holds a few descriptors, and many systems start a process with room for only 1,024.
OPEN_FILES = 65_536


class SessionSettings(TypedDict, total=False):
    """What `trial` and `episode` take of the command's settings."""

    verifier_mode: VerifierMode | None
    timeout_multiplier: float
    reward_key: str | None
    replace_images: Mapping[str, str]
    tampering: Literal["undo", "report"]
    protect: str | Sequence[str]
    keep_work: bool
    judge_model: str | None
    judge_base_url: str | None


class Session:
    """Holds a back end open, and does up to `concurrency` things at once. It installs no signal handlers."""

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
        self._slots = Slots(concurrency)
        # None unless the session is open.
        self._pool: EpisodePool | None = None
        # A back end for each set of replaced images.
        self._hosts: dict[frozenset[tuple[str, str]], Host] = {}
        self._running: dict[asyncio.Future[Rollout], Cancel] = {}
        self._tasks: dict[str, Task] = {}
        self._opening, self._loading, self._edits = threading.Lock(), threading.Lock(), EditWatch()

    async def __aenter__(self) -> Self:
        def open_all() -> None:
            with self._opening:
                kept = KeptJob(self._keep_in) if self._keep_in else None
                self._scratch = ScratchFolder(self._keep_in)
                self._pool = EpisodePool(self._slots, self._scratch.path, kept)
            self._host(TrialSettings())

        opening = on_a_thread(open_all)
        try:
            with advising():
                await asyncio.shield(opening)
        except BaseException:
            await asyncio.gather(opening, return_exceptions=True)
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        pool, self._pool, running = self._pool, None, dict(self._running)
        if pool is None:
            return
        episodes = list(pool.open)

        def close() -> None:
            for cancel in (*running.values(), *(episode._cancel for episode in episodes)):
                cancel.request(CLOSED)
            with self._opening:
                while self._hosts:
                    self._hosts.popitem()[1].backend.close()
            for episode in episodes:
                episode._end(CLOSED)

        try:
            await on_a_thread(close)
            await asyncio.gather(*running, return_exceptions=True)
        finally:
            await on_a_thread(self._scratch.close)

    async def episode(
        self,
        task: str | os.PathLike[str],
        *,
        row: str | int | None = None,
        seed: int | None = None,
        label: str = "episode",
        **settings: Unpack[SessionSettings],
    ) -> Episode:
        """Set a task up as far as its first step. `label` is the agent's name in reports."""
        checked = self._checked([{"name": "runner:Episode"}], seed, settings)

        def open_episode(folder: Path, hooks: Hooks) -> Stepper:
            host, spec = self._admitted(os.fspath(task), row, checked, None, str(label))
            stepper = Stepper(BlockingEpisode(host, spec, folder, hooks))
            stepper.open()
            return stepper

        _allow_open_files()
        episode = Episode(self._open_pool())
        await episode._open(open_episode)
        return episode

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
        **settings: Unpack[SessionSettings],
    ) -> Rollout:
        """Run one trial. `agent` is an object, or what `-a` takes. Cancelling this ends its sandboxes.

        A table task needs `row`, the id of one of its rows.
        """
        agents, models = [] if agent is None else [agent], [model] if model else []
        specs = agent_specs(agents, models, base_url=base_url, options=options, max_turns=max_turns)
        if len(specs) > 1:
            raise InputError(f"{agent} takes no model, so it has no use for {model}. Give one of the two.")
        checked = self._checked(specs, seed, settings)
        spec = checked.agents[0]
        own = None if spec.instance is None else CustomAgent(spec, asyncio.get_running_loop())
        async with self._slots.taken():
            pool, cancel = self._open_pool(), Cancel()

            def run() -> Rollout:
                acting = own or make_agent(spec)
                return _run(*self._admitted(os.fspath(task), row, checked, acting), acting, pool, cancel)

            running = on_a_thread(run)
            self._running[running] = cancel
            running.add_done_callback(self._forget)
            try:
                return await asyncio.shield(running)
            except asyncio.CancelledError:
                await on_a_thread(lambda: cancel.request("The trial was cancelled."))
                raise

    def _open_pool(self) -> EpisodePool:
        if self._pool is None:
            raise InputError("The session is not open. Use it as `async with runner.Session() as session`.")
        return self._pool

    def _checked(self, agents: list[dict[str, Any]], seed: int | None, given: SessionSettings) -> JobSettings:
        known = SessionSettings.__annotations__
        if unknown := [name for name in given if name not in known]:
            raise InputError(f"There is no setting {unknown[0]}. The settings are {', '.join(known)}.")
        trial: dict[str, Any] = {"keep_work": self._keep_in is not None, **given}
        if isinstance(trial.get("protect"), str):
            trial["protect"] = [trial["protect"]]
        return job_settings({"agents": agents, "seeds": None if seed is None else [seed], "trial": trial})

    def _admitted(
        self, path: str, row: str | int | None, checked: JobSettings, agent: Agent | None, label: str = ""
    ) -> tuple[Host, TrialSpec]:
        task, spec = self._load(path, row), checked.agents[0]
        if agent:
            agent.check(task)
        settings = admit([task], [spec], checked.trial, lambda names: self._pass_variables)
        host = self._host(settings)
        check_runs_here(task.name, task, host, settings)
        seed = checked.seeds[0] if checked.seeds else default_seed(task)
        return host, TrialSpec(task, spec, settings, seed, agent_label=label)

    def _host(self, settings: TrialSettings) -> Host:
        key = frozenset(settings.replace_images.items())
        with self._opening:
            scratch = self._open_pool().scratch
            if key not in self._hosts:
                self._hosts[key] = open_host(self._backend, settings)
                self._hosts[key].scratch = scratch
            return self._hosts[key]

    def _forget(self, running: asyncio.Future[Rollout]) -> None:
        del self._running[running]
        # Looked at, so that asyncio does not complain of a cancelled trial's exception.
        with suppress(asyncio.CancelledError):
            running.exception()

    def _load(self, path: str, row: str | int | None) -> Task:
        # One relative path can lead to another task later, as can a link.
        place = os.path.realpath(path)
        with self._loading:
            known = self._tasks.get(place)
            if known is None or self._edits.edited(known, signature(known)):
                self._tasks[place] = load_task(path)
            return self._tasks[place].for_row(None if row is None else str(row))


def _run(host: Host, spec: TrialSpec, agent: Agent, pool: EpisodePool, cancel: Cancel) -> Rollout:
    kept = pool.kept
    folder = (
        store.new_trial_folder(kept.folder, spec.task.name)
        if kept
        else Path(tempfile.mkdtemp(dir=pool.scratch))
    )
    try:
        result = run_trial(host, spec, folder, Hooks(cancel), agent)
        if kept:
            kept.add(folder, result)
        if result.status == "cancelled":
            raise RunnerError(cancel.reason)
        return Rollout(result, {} if spec.agent.is_script else read_trajectories(folder, result))
    finally:
        if not kept:
            shutil.rmtree(folder, ignore_errors=True)


def _allow_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):  # macOS has a lower ceiling than it reports.
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
