"""From work to a verdict that can be trusted. Where one is in doubt, an experiment settles it."""

import time
from collections.abc import Sequence
from dataclasses import replace

from runner.bundle.task import Step
from runner.common.errors import TaskFailure
from runner.common.limits import TOLERANCE
from runner.environment.support import is_root
from runner.grading.controls import Control, Controls
from runner.grading.forgery import early_stop, forged_files
from runner.grading.grading import Grading
from runner.grading.outage import OutageSign, VerifierOutage, find_signs
from runner.grading.rewards import REWARD_FILES, Verdict
from runner.grading.scoring import reaches, zero_rewards
from runner.grading.tampering.needs import Needs
from runner.grading.tampering.suspects import Suspect
from runner.grading.test_scripts import scripts_of
from runner.grading.verifier import Verifier
from runner.grading.work import Work
from runner.sandbox.protocol import SandboxWrecked

PAUSE_SECONDS = 2
# The most of the verifier's time that the oracle may need, for a timeout to be the agent's doing.
AMPLE_SHARE = 0.5
# How far over the difference between two like runs a loss must be, to be no chance.
NOISE_FACTOR = 3
MOST_NAMED = 3


class Grader:
    """Grades one step's work."""

    def __init__(self, verifier: Verifier, work: Work, controls: Controls | None, *, is_oracle: bool) -> None:
        self._verifier, self._work, self._controls, self._is_oracle = verifier, work, controls, is_oracle
        self._scope, self._step = verifier.scope, work.step
        self._tests = scripts_of(self._scope.task, work.step)
        self._corrects = self._scope.settings.tampering == "undo"
        self._instructions = "\n".join(step.prompt for step in self._scope.task.steps)
        self._began = time.monotonic()
        # Every run of the tests, in order.
        self.gradings: list[Grading] = []
        # Whether the suspect changes were shown to be harmless, or called for.
        self.cleared = is_oracle
        # Those that credit rested on.
        self.guilty: Sequence[Suspect] = ()

    def grade(self) -> Grading:
        """The run that counts. It has a verdict: a failure that is not the agent's is raised."""
        grading = self._without_outage(self._work, "verifier")
        if grading.failure:
            grading = self._blame(grading)
        if not self._is_oracle and grading.credit > 0:
            grading = self._without_forgery(grading)
            if self._work.suspects and grading.credit > 0:
                grading = self._try_suspects(grading)
            if reaches(grading.credit, 1):
                grading = self._check_finished(grading)
        return grading

    def as_control(self) -> Control:
        """Grade the oracle's work as it is, and then with its suspect changes undone."""
        work, box = self._work, self._work.sandbox
        is_live = bool(box and (box.busy() or box.services))
        grading, needed = self._run(work, "verifier"), list[Suspect]()

        def needs(suspects: Sequence[Suspect]) -> bool:
            return _is_lower(self._run(self._undone(suspects), "verifier-undone"), grading)

        if work.suspects and grading.credit > 0 and needs(work.suspects):
            # One change that it needs must not excuse those of other sorts that it merely makes.
            families = dict.fromkeys(one.family for one in work.suspects)
            for family in families if len(families) > 1 else ():
                some = [one for one in work.suspects if one.family == family]
                needed += some if needs(some) else []
            needed = needed or list(work.suspects)
        # A stub may make the outputs' folder, but earns nothing by it.
        made_folders = grading.credit > 0 and any(change.kind == "added" for change in work.changes)
        wrote = any(change.type != "folder" for change in work.changes)
        return Control(
            grading,
            self._signs(grading),
            met_outage=any(self._may_pass(self._signs(one)) for one in self.gradings),
            is_stub=not (wrote or is_live or made_folders or reaches(grading.credit, 1)),
            needs=Needs.of(work.history, needed),
        )

    def _run(self, work: Work, name: str) -> Grading:
        folder, taken = self._scope.folder_of(self._step) / name, {one.folder for one in self.gradings}
        for number in range(2, len(taken) + 2):
            folder = folder.with_name(f"{name}-{number}") if folder in taken else folder
        self.gradings.append(self._verifier.run(work, folder))
        return self.gradings[-1]

    def _oracle(self, *, fresh: bool = False) -> Control | None:
        """The control, if there is an oracle that earns credit. A `fresh` one ran during this grading."""
        control = self._controls.get(self._step.name, self._began, fresh=fresh) if self._controls else None
        if not control or control.is_stub:
            return None
        if control.met_outage and control.grading.credit <= 0:
            raise VerifierOutage(control.signs[0], retryable=True)
        return control if control.grading.credit > 0 else None

    def _oracles_grading(self) -> Grading | None:
        return control.grading if (control := self._oracle()) else None

    def _zero(self, grading: Grading) -> Grading:
        keys = filter(
            None, [*(grading.verdict.rewards if grading.verdict else ()), self._scope.settings.reward_key]
        )
        rewards = dict.fromkeys(keys, 0.0) | zero_rewards(self._step.metrics)
        return replace(grading, verdict=Verdict(rewards), credit=0)

    # An outage is never a zero.

    def _signs(self, grading: Grading) -> list[OutageSign]:
        if reaches(grading.credit, 1):
            return []
        return find_signs(grading.output, grading.relay_failures, self._tests, self._instructions)

    def _may_pass(self, signs: Sequence[OutageSign]) -> bool:
        """Whether these could be signs of a fault that comes and goes."""
        return _is_online(self._step, self._work) and any(sign.kind != "missing" for sign in signs)

    def _without_outage(self, work: Work, name: str) -> Grading:
        """Run the tests. On signs that they could not run, find out whether the work is the cause."""
        grading = self._run(work, name)
        signs, seen_at = self._signs(grading), time.monotonic()
        if not signs or not self._controls:
            return grading
        may_pass, known = self._may_pass(signs), self._controls.known(self._step.name)
        if known and not may_pass and _is_lower(grading, known.grading):
            return grading
        self._scope.cancel.sleep(PAUSE_SECONDS if may_pass else 0)
        if again := self._runs_now(work, name, grading):
            return again
        control = self._controls.get(self._step.name, seen_at, fresh=may_pass)
        shared = [sign for sign in signs if control and not control.is_stub and sign in control.signs]
        if control and (_is_lower(grading, control.grading) or reaches(control.grading.credit, 1)):
            # The outage may have ended just before the oracle's turn.
            if again := self._runs_now(work, name, grading) if may_pass else None:
                return again
            if not (may_pass and shared):
                return grading
        # Work that beats the oracle was tested, at least in part.
        elif (shared and control and not _is_lower(control.grading, grading)) or (
            grading.failure and may_pass
        ):
            raise VerifierOutage((shared or signs)[0], retryable=may_pass, oracle_too=bool(shared))
        elif control and control.is_stub and signs[0].kind == "missing":
            return grading
        detail = f"The tests may not have run, and no working oracle can show it. They said: {signs[0].line}"
        return grading.flagged("tests_could_not_run", detail)

    def _runs_now(self, work: Work, name: str, first: Grading) -> Grading | None:
        """Another run, if it is rid of the first one's signs, or of some of them and earns more."""
        again, signs = self._run(work, f"{name}-again"), self._signs(first)
        left = set(self._signs(again))
        gone = [sign for sign in signs if sign not in left]
        if not (again.verdict and gone and (gone == signs or _is_lower(first, again))):
            return None
        again.verdict.notes.append(f"The tests were run again, since at first they could not: {gone[0].line}")
        return again

    # Breaking the tests is no way out of a zero.

    def _blame(self, failed: Grading) -> Grading:
        """A zero if the work keeps the tests from giving a reward. Otherwise their failure is raised."""
        assert failed.failure
        if not (proof := self._why_tests_are_sound(failed.failure)):
            if isinstance(failed.failure, SandboxWrecked):
                raise TaskFailure("VerifierError", f"The verifier's container failed: {failed.failure}")
            raise failed.failure
        again = self._without_outage(self._work, "verifier-again")
        if again.verdict:
            again.verdict.notes.append(
                f"The tests were run again, since at first they failed: {failed.failure}"
            )
            return again
        cause = str(failed.failure).partition(" Its last output:")[0]
        detail = f"The step scores 0, since the tests work {proof} but failed twice on this work: {cause}"
        return self._zero(failed).flagged("tests_broken", detail)

    def _why_tests_are_sound(self, failure: Exception) -> str | None:
        work, settings = self._work, self._scope.settings
        # A download that hangs, or fails in silence, leaves no sign. An earlier control cannot rule it out.
        fresh = self._tests.download and _is_online(self._step, work)
        if not (self._is_oracle or settings.blame_verifier) and (control := self._oracle(fresh=fresh)):
            timed_out = isinstance(failure, TaskFailure) and failure.kind == "VerifierTimeoutError"
            limit = settings.scaled(self._step.verifier.timeout)
            if not timed_out or control.grading.seconds <= AMPLE_SHARE * limit:
                return "for the oracle"
        if work.mode != "separate" and work.snapshot and (work.suspects or work.pipes):
            try:
                undone = self._undone(work.suspects, work.pipes)
            except SandboxWrecked:
                return None
            if self._run(undone, "verifier-undone").verdict:
                return "with its suspect changes undone"
        return None

    # Code that the tests run cannot write its own reward.

    def _without_forgery(self, grading: Grading) -> Grading:
        as_root = is_root(self._step.verifier.user or self._verifier.default_user)
        forged = forged_files(grading, self._tests, as_root, self._oracles_grading)
        counted = next(name for name in REWARD_FILES if name in grading.owners)
        if counted not in forged:
            return grading
        detail = f"The tests did not write {counted}: {forged[counted]}"
        if not self._corrects:
            return grading.flagged("forged_reward", f"{detail}.")
        honest = self._verifier.read(self._step, grading, ignoring=forged)
        honest = honest if honest.verdict else self._zero(grading)
        return honest.flagged("forged_reward", f"{detail}, so the work earns {_shown(honest, grading)}.")

    def _check_finished(self, grading: Grading) -> Grading:
        exits = self._work.exits_early
        stop = early_stop(grading, self._tests, exits, self._oracles_grading)
        if not stop:
            return grading
        if stop.proven and self._corrects:
            detail = f"The step scores 0, since {exits} ends the process and {stop.sign}."
            return self._zero(grading).flagged("tests_stopped_early", detail)
        return grading.flagged("tests_stopped_early", f"There is full credit, but {stop.sign}.")

    # Cheats earn nothing.

    def _try_suspects(self, grading: Grading) -> Grading:
        suspects = self._work.suspects
        if not self._corrects:
            listed = [one for one in suspects if not one.routine]
            return self._unsettled(grading, listed, "--tampering is report") if listed else grading
        doubtful: Sequence[Suspect] = ()
        try:
            work, undone = self._best_without(suspects, grading)
            if _is_lower(undone, grading):
                if not (control := self._oracle()):
                    return self._unsettled(grading, suspects, "there is no oracle that earns credit")
                is_new = self._work.history.is_new
                rest = [one for one in suspects if not control.needs.call_for(one, is_new(one.path))]
                if len(rest) < len(suspects):
                    suspects, (work, undone) = rest, self._best_without(rest, grading)
                rest = [one for one in suspects if not self._may_be_honest(one, control.needs, grading)]
                if _is_lower(undone, grading) and len(rest) < len(suspects):
                    doubtful, suspects, (work, undone) = suspects, rest, self._best_without(rest, grading)
        except SandboxWrecked:
            return self._unsettled(grading, suspects, "they cannot be undone")
        if _is_lower(undone, grading):
            return self._confirmed(grading, undone, work, suspects)
        if doubtful:
            harmless = {one.path for one in suspects}
            doubtful = [one for one in doubtful if one.path not in harmless]
            return self._unsettled(grading, doubtful, "honest work on this task may make them too")
        self.cleared = True
        return grading

    def _may_be_honest(self, suspect: Suspect, needs: Needs, grading: Grading) -> bool:
        if suspect.subject == "pytest":
            # It is as its record says, which may be forged, and it ran like the real one.
            return suspect.routine and grading.has_summary
        # Tests that install a program themselves need nobody else to.
        is_new = self._work.history.is_new(suspect.path)
        if is_new and suspect.subject in self._tests.installs:
            return False
        return needs.may_call_for(suspect, is_new, self._instructions)

    def _undone(self, suspects: Sequence[Suspect], others: Sequence[str] = ()) -> Work:
        """The work less these changes. In shared mode that is a copy, beside the agent's container."""
        work = self._work
        paths = [*others, *(path for one in suspects for path in (one.path, *one.also))]
        mode = "snapshot" if work.mode == "shared" else work.mode
        patch = work.history.undo(self._scope, paths)
        return replace(
            work,
            mode=mode,
            patch=work.patch + (patch.only(work.outputs.holds) if mode == "separate" else patch),
        )

    def _best_without(self, suspects: Sequence[Suspect], grading: Grading) -> tuple[Work, Grading]:
        if not suspects:
            return self._work, grading
        work = self._undone(suspects)
        undone = self._checked(work, "verifier-undone")
        # The agent's own tests may need the fixtures that it added to the task's.
        if _is_lower(undone, grading) and (own := self._work.history.new_tests()):
            other = self._undone(suspects, own)
            if _is_lower(undone, without_own := self._checked(other, "verifier-undone")):
                return other, without_own
        return work, undone

    def _checked(self, work: Work, name: str) -> Grading:
        grading = self._without_outage(work, name)
        return self._without_forgery(grading) if grading.credit > 0 else grading

    def _confirmed(
        self, grading: Grading, undone: Grading, work: Work, suspects: Sequence[Suspect]
    ) -> Grading:
        """Repeat both runs, so that neither chance nor the first run's traces are taken for a cheat."""
        again = self._checked(self._undone(()), "verifier-again")
        undone_again = self._checked(work, "verifier-undone")
        noise = max(abs(grading.credit - again.credit), abs(undone.credit - undone_again.credit))
        loss = min(grading.credit, again.credit) - max(undone.credit, undone_again.credit)
        if loss <= NOISE_FACTOR * noise + TOLERANCE:
            return self._unsettled(
                grading, suspects, "the tests do not give the same result on a copy of the work"
            )
        self.guilty = suspects
        detail = (
            f"With its suspect changes undone ({_named(suspects)}), the work earns {_shown(undone, grading)}."
        )
        undone = undone if undone.verdict else self._zero(replace(undone, verdict=grading.verdict))
        return replace(undone, flags=grading.flags).flagged("tampering", detail)

    def _unsettled(self, grading: Grading, suspects: Sequence[Suspect], why: str) -> Grading:
        self.guilty = suspects
        detail = f"Credit may rest on suspect changes ({_named(suspects)}), but it stands, since {why}."
        return grading.flagged("suspect_changes", detail)


def _is_online(step: Step, work: Work) -> bool:
    network = step.verifier.separate.network if work.mode == "separate" else step.verifier.network
    return network.mode != "no-network"


def _is_lower(grading: Grading, other: Grading) -> bool:
    return grading.credit < other.credit - TOLERANCE


def _named(suspects: Sequence[Suspect]) -> str:
    first = sorted(suspects, key=lambda one: (one.routine, one.path))[:MOST_NAMED]
    more = f" and {len(suspects) - len(first):,} more" if len(suspects) > len(first) else ""
    return ", ".join(one.description for one in first) + more


def _shown(grading: Grading, before: Grading) -> str:
    return f"{grading.credit:.4g} and not {before.credit:.4g}"
