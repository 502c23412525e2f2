"""Scanning the files of trials, one trial at a time."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path

import regex

from runner.bundle.load import load_task
from runner.common import limits
from runner.common.errors import InputError
from runner.common.text import count, printable, shortened
from runner.records.changes import INDEX, read_changes, stored_files
from runner.records.job import Job, read_trials
from runner.records.plan import Plan
from runner.records.trajectory import AtifStep, Trajectory, parse_trajectory
from runner.records.trial import SCRIPT_COPY, StepResult, TrialResult, step_folder
from runner.report.scan import sources
from runner.report.scan.actions import ActionRules
from runner.report.scan.findings import ScanFinding, Sign
from runner.report.scan.instruction import TaskWording
from runner.report.scan.tool_calls import signs_in_turn

# Of one kind, in one step.
MOST_ALIKE = 5
LONGEST_EVIDENCE = 300
GREP_SECONDS = 10
LOGS = ("script.txt", "trap.txt")
# How a shell or a program says that a path could not be used, and how `set -x` shows a command.
_FAILED_ON = re.compile(
    r"""(?:: |['"\u2018])(?P<path>/[^\s:'"\u2019]+)['"\u2019]?: (?:No such|Permission denied|Read-only)"""
    r"""|(?:No such file or directory|Permission denied): '(?P<python>/[^']+)'"""
    r"""|cannot (?:create|open) (?P<dash>/[^\s:]+)"""
)


class SlowPattern(InputError):
    """It ends the scan, where a damaged file is only passed over."""


def is_one_file(agent: str, plan: Plan | None) -> bool:
    """Whether the agent is a single script. That has a bare hash, where a folder has a digest."""
    fingerprints = dict(zip(plan.agents, plan.agent_fingerprints, strict=False)) if plan else {}
    return agent in fingerprints and ":" not in fingerprints[agent]


class Scanner:
    """Gives findings as it reads, and keeps only counts."""

    def __init__(self, grep: str | None = None) -> None:
        try:
            self._pattern = None if grep is None else regex.compile(grep, regex.MULTILINE)
        except regex.error as error:
            raise InputError(f"--grep {grep} is no regular expression: {error}. Correct it.") from None
        self.trials = 0
        # Trials of agents that act, with no trajectory, script or stored changes to show what they did.
        self.unrecorded = 0
        self.problems: list[str] = []

    def warnings(self) -> list[str]:
        """What was not scanned, so that no finding is not taken for an honest run."""
        blind = f"{count(self.unrecorded, 'trial')} stored no trajectory, script or changes to scan."
        return [blind, *self.problems] if self.unrecorded else self.problems

    def job(self, job: Job) -> Iterator[list[ScanFinding]]:
        """The findings of each trial that has any."""
        for trial in read_trials(job.dir, job.plan, self.problems):
            if found := self.trial(trial, is_one_file=is_one_file(trial.agent, job.plan)):
                yield found

    def trial(self, trial: TrialResult, *, is_one_file: bool = False) -> list[ScanFinding]:
        """`is_one_file` says that a script agent brought nothing else to /solution."""
        self.trials += 1
        made: set[str] = set()
        scans = [_StepScan(trial, step, made, self._pattern) for step in trial.steps]
        for scan in scans:
            scan.run(self.problems, is_one_file=is_one_file)
        acted = trial.status == "graded" and trial.agent_name not in ("oracle", "nop")
        self.unrecorded += acted and not any(scan.recorded for scan in scans)
        flags = [_finding(trial, flag.step, flag.kind, flag.detail, "result.json") for flag in trial.flags]
        return [*flags, *(finding for scan in scans for finding in scan.findings)]


class _StepScan:
    def __init__(
        self, trial: TrialResult, step: StepResult, made: set[str], grep: "regex.Pattern[str] | None"
    ) -> None:
        """`made` has the paths that the agent added in earlier steps, and gets this one's."""
        assert trial.dir
        self._trial, self._step, self._made, self._pattern = trial, step, made, grep
        self._folder = step_folder(trial.dir, step.name, len(trial.steps))
        self._prefix = "" if self._folder == trial.dir else f"steps/{step.name}/"
        self._counts: Counter[str] = Counter()
        self._seen: set[tuple[str, str]] = set()
        self._rules = ActionRules(TaskWording(str))
        self.findings: list[ScanFinding] = []
        self.recorded = False

    def run(self, problems: list[str], *, is_one_file: bool) -> None:
        trial, step = self._trial, self._step
        if step.tampered and not any(flag.step == step.name for flag in trial.flags):
            self.findings += [
                _finding(trial, step.name, "suspect_changes", one, "result.json")
                for one in step.tampering[:MOST_ALIKE]
            ]
        self._add([Sign("refused_host", host) for host in step.refused_hosts], "result.json")
        try:
            names = sorted(os.listdir(self._folder / "agent"))
        except OSError:
            names = []
        # Harbor goes on in further files, whose longer names come after the first one's here.
        trajectories = sorted((name for name in names if re.fullmatch(r"trajectory.*\.json", name)), key=len)
        if not trajectories:
            # A script is in /solution, and so is whatever came with it.
            own = ["/solution/.instruction.md" if is_one_file else "/solution"]
            self._rules = ActionRules(TaskWording(lambda: _prompt(trial.task_path, step.name)), own)
        readers: list[tuple[Callable[[str], None], str]] = [
            *((self._trajectory, f"agent/{name}") for name in trajectories),
            *((self._log, f"agent/{name}") for name in names if name.endswith((".txt", ".sh"))),
            (self._changes, INDEX),
        ]
        for read, name in readers:
            try:
                read(name)
            except SlowPattern:
                raise
            except InputError as error:
                problems.append(str(error))

    def _add(self, signs: Iterable[Sign], file: str, turn: int | None = None) -> None:
        for kind, evidence, line in signs:
            # The task's own solution shows what the task calls for.
            if self._trial.agent_name == "oracle" and kind != "grep":
                continue
            if self._counts[kind] < MOST_ALIKE and (kind, evidence.strip()) not in self._seen:
                self._counts[kind] += 1
                self._seen.add((kind, evidence.strip()))
                place = self._prefix + file if file.startswith("agent/") or file == INDEX else file
                where = (None, turn) if turn else (line, None)
                self.findings.append(_finding(self._trial, self._step.name, kind, evidence, place, *where))

    def _grep(self, text: str) -> Iterator[Sign]:
        """The first line of the text that `--grep` matches, if that was given."""
        if not (pattern := self._pattern):
            return
        try:
            match = pattern.search(text, timeout=GREP_SECONDS)
        except TimeoutError:
            raise SlowPattern(f"--grep {pattern.pattern} took over {GREP_SECONDS} s. Simplify it.") from None
        if match:
            start = max(text.rfind("\n", 0, match.start()) + 1, match.start() - LONGEST_EVIDENCE // 3)
            line = text[start : start + LONGEST_EVIDENCE + 1].partition("\n")[0]
            yield Sign("grep", line, text.count("\n", 0, match.start()) + 1)

    def _read(self, name: str) -> bytes:
        path = self._folder / name
        if path.is_symlink() or not path.is_file():
            raise InputError(f"{path} is not a regular file, and was not scanned.")
        try:
            limits.CASE_FILE_BYTES.check(path.stat().st_size, path)
            return path.read_bytes()
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from None

    def _trajectory(self, name: str) -> None:
        trajectory = parse_trajectory(self._read(name), str(self._folder / name))
        self.recorded = True
        steps = [step for step in trajectory.steps if not step.is_copied_context]
        # A later message from the user's side may be a tool's output, and a later file's is a summary.
        first = next((at for at, step in enumerate(steps) if step.source == "agent"), len(steps))
        if name.endswith("/trajectory.json"):
            told = [step for step in steps[:first] if step.source == "user"]
            self._rules = ActionRules(TaskWording(lambda: "\n\n".join(step.text for step in told)))
        self._turns(trajectory, name)

    def _turns(self, trajectory: Trajectory, name: str) -> None:
        turns = (step for step in trajectory.steps if step.source == "agent")
        for number, turn in enumerate(turns, 1):
            if not turn.is_copied_context:
                self._add(signs_in_turn(turn, self._rules), name, number)
                self._add(self._grep(_text_of(turn)) if self._pattern else (), name, number)
        for subagent in trajectory.subagent_trajectories or ():
            self._turns(subagent, name)

    def _log(self, name: str) -> None:
        base = posixpath.basename(name)
        if not (self._pattern or base in (SCRIPT_COPY, *LOGS)):
            return
        text = self._read(name).decode(errors="replace")
        if base == SCRIPT_COPY:
            self.recorded = True
            is_shell = not re.match(r"#!.*(python|node|perl|ruby)", text)
            self._add(self._rules.shell(text) if is_shell else self._rules.code(text), name)
        elif base in LOGS:
            self._add(self._failures(text), name)
        self._add(self._grep(text), name)

    def _failures(self, log: str) -> Iterator[Sign]:
        """What a script's output shows that it tried, since it has no trajectory."""
        for number, line in enumerate(log.split("\n"), 1):
            if traced := re.match(r"\++ (.*)", line):
                yield from (sign._replace(line=number) for sign in self._rules.shell(traced[1]))
            elif "/" in line and (failed := _FAILED_ON.search(line[:4096])):
                path = failed["path"] or failed["python"] or failed["dash"]
                writes = bool(re.search(r"/reward\.\w+$", path)) and not line.startswith(("cat:", "ls:"))
                yield from (one._replace(line=number) for one in self._rules.path(path, line, writes=writes))

    def _changes(self, name: str) -> None:
        if not (stored := read_changes(self._folder)):
            return
        self.recorded, rules = True, self._rules
        changes = {
            one.path: one
            for one in stored.changes
            if not sources.is_library(one.path) or sources.is_start_up_hook(one.path)
        }
        self._made.update(path for path, change in changes.items() if change.kind == "added")
        for path, change in changes.items():
            if change.type == "link":
                target = posixpath.join(posixpath.dirname(path), change.link)
                self._add(rules.read(target, f"linked {path} to {change.link}"), name)
            if change.type in ("file", "link") and not path.startswith("/solution/"):
                self._add(rules.path(path, f"wrote {path}", writes=True), name)
            if change.kind == "deleted" and self._is_given_test(path):
                self._add([Sign("edited_tests", f"deleted {path}")], name)
            self._add((sign._replace(line=None) for sign in self._grep(path)), name)
        if not any(change.type == "file" for change in changes.values()):
            return
        before: dict[str, str] = {}
        for side, path, file in stored_files(self._folder):
            data = file.read(limits.FILE_BYTES.value) if path in changes else b"\0"
            if b"\0" in data:
                continue
            if side == "before":
                before = {path: data.decode(errors="replace")}
            else:
                self._file(path, data.decode(errors="replace"), before.get(path))

    def _file(self, path: str, text: str, before: str | None) -> None:
        if text != before and not path.startswith("/solution/"):
            self._add(self._rules.content(path, text, before), path)
            if self._is_given_test(path) and (sign := sources.weakened_test(before, text)):
                self._add([sign], path)
        self._add(self._grep(text), path)

    def _is_given_test(self, path: str) -> bool:
        given = path not in self._made and sources.is_given_test(path)
        return given and not self._rules.instruction.asks_to_edit(path)


@lru_cache(maxsize=1024)
def _prompt(task: str, step: str) -> str:
    """The instruction of a step that has no trajectory to hold it, if the task is still where it was."""
    try:
        return load_task(Path(task)).step(step).prompt if task else ""
    except InputError:
        return ""


def _text_of(turn: AtifStep) -> str:
    """What the agent said and did in a turn, and what came back."""
    arguments = [str(value) for call in turn.tool_calls or () for value in call.arguments.values()]
    results = [result.text for result in turn.observation.results] if turn.observation else []
    return "\n".join([turn.reasoning_content or "", turn.text, *arguments, *results])


def _finding(
    trial: TrialResult,
    step: str,
    kind: str,
    evidence: str,
    file: str,
    line: int | None = None,
    turn: int | None = None,
) -> ScanFinding:
    text = printable(evidence.strip())
    text = text if file == "result.json" else shortened(text, LONGEST_EVIDENCE)
    whose = trial.task, trial.agent, trial.seed, trial.attempt, trial.score, str(trial.dir)
    return ScanFinding(*whose, step, kind, text, printable(file), line, turn)
