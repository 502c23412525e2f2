"""A control is the oracle's work, graded as a trial's is. It tells the agent's doing from the task's."""

import threading
import time
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from runner.common.cancel import Cancel
from runner.environment.host import Host
from runner.grading.grading import Grading
from runner.grading.outage import OutageSign
from runner.grading.tampering.needs import Needs

MOST_REMEMBERED = 1024
KEPT_OUTPUT = 4000


@dataclass(frozen=True)
class Control:
    """One step of the oracle."""

    grading: Grading
    signs: Sequence[OutageSign]
    # It lost credit in a way that the network may have caused, so it says nothing about a later time.
    met_outage: bool
    # The solution changed nothing.
    is_stub: bool
    needs: Needs


@dataclass
class _Entry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    by_step: Mapping[str, Control] | None = None
    finished_at: float = 0


_ENTRIES = weakref.WeakKeyDictionary[Host, dict[Hashable, _Entry]]()
_LOCK = threading.Lock()


class Controls:
    """The control of one task and seed. The first trial to need it runs it, for all that share the host."""

    def __init__(
        self,
        host: Host,
        key: Callable[[], Hashable],
        run: Callable[[], Mapping[str, Control]],
        cancel: Cancel,
    ) -> None:
        self._host, self._key, self._run, self._cancel = host, key, run, cancel

    def known(self, step: str) -> Control | None:
        """The step's control, if it has been run."""
        return (self._entry().by_step or {}).get(step)

    def get(self, step: str, since: float, *, fresh: bool = False) -> Control | None:
        """The step's control, or None if there is no oracle or it does not get that far.

        One that finished before `since` is run again if it met an outage, or if a `fresh` one is needed.
        """
        entry = self._entry()
        while not entry.lock.acquire(timeout=0.2):
            self._cancel.check()
        try:
            dated = fresh or any(one.met_outage for one in (entry.by_step or {}).values())
            if entry.by_step is None or (dated and entry.finished_at < since):
                entry.by_step = {name: _shortened(one) for name, one in self._run().items()}
                entry.finished_at = time.monotonic()
            return entry.by_step.get(step)
        finally:
            entry.lock.release()

    def _entry(self) -> _Entry:
        with _LOCK:
            entries = _ENTRIES.setdefault(self._host, {})
            entry = entries.setdefault(self._key(), _Entry())
            if len(entries) > MOST_REMEMBERED:
                del entries[next(iter(entries))]
            return entry


def _shortened(control: Control) -> Control:
    return replace(control, grading=replace(control.grading, output=control.grading.output[-KEPT_OUTPUT:]))
