"""A trajectory made from what passes the gateway, so that nothing in the sandbox can rewrite it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from runner.agents.installed.api import Input
from runner.agents.trajectory import Trajectory
from runner.models.messages import Reply
from runner.records.trial import Usage


@dataclass
class _Thread:
    trajectory: Trajectory
    names: Sequence[str] = ()
    instructed: bool = False
    # What has been recorded since the last reply. A request that is tried again repeats it.
    told: set[Input] = field(default_factory=set)


class Transcript:
    """`names` are those of a request's subagent: see `Program.subagent_names`."""

    def __init__(self, trajectory: Trajectory, spawn_tools: Sequence[str], *, resumed: bool) -> None:
        self.trajectory = trajectory
        self._spawn_tools = spawn_tools
        self._threads = {"": _Thread(trajectory, instructed=resumed)}
        # A subagent may speak before or after the result that names it, so each waits here for the other.
        self._spawn_calls: set[str] = set()
        self._spawn_results: list[tuple[Trajectory, Input]] = []
        self._unlinked: list[_Thread] = []

    def asked(self, names: Sequence[str], instructions: str, news: Sequence[Input]) -> None:
        with self.trajectory.batch():
            thread = self._thread(names)
            if instructions and not thread.instructed:
                thread.trajectory.system(instructions)
            thread.instructed = True
            for item in [item for item in news if item not in thread.told]:
                if item.kind == "result":
                    thread.trajectory.result(item.call_id, item.text, failed=item.failed)
                    if item.call_id in self._spawn_calls:
                        self._spawn_results.append((thread.trajectory, item))
                elif item.kind == "user":
                    thread.trajectory.user(item.text)
                else:
                    thread.trajectory.system(item.text)
            thread.told.update(news)
            self._link()

    def answered(self, names: Sequence[str], reply: Reply, usage: Usage, *, whole: bool) -> None:
        with self.trajectory.batch():
            thread = self._thread(names)
            thread.trajectory.reply(reply.text, calls=reply.calls, reasoning=reply.reasoning, usage=usage)
            self._spawn_calls.update(call.id for call in reply.calls if call.name in self._spawn_tools)
            if whole:
                thread.told.clear()

    def _thread(self, names: Sequence[str]) -> _Thread:
        key = names[0] if names else ""
        if key not in self._threads:
            self._threads[key] = _Thread(self.trajectory.subagent(names[-1].strip('"')), names)
            self._unlinked.append(self._threads[key])
        return self._threads[key]

    def _link(self) -> None:
        for child in list(self._unlinked):
            for parent, result in self._spawn_results:
                if any(name in result.text for name in child.names):
                    parent.link(result.call_id, child.trajectory)
                    self._unlinked.remove(child)
                    break
