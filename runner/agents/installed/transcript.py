"""A trajectory made from what passes the gateway, so that nothing in the sandbox can rewrite it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from runner.agents.trajectory import TrajectoryWriter
from runner.models.gateway.wire_format import ModelInput
from runner.models.messages import Reply
from runner.records.trial import Usage


@dataclass
class _Speaker:
    trajectory: TrajectoryWriter
    names: Sequence[str] = ()
    instructed: bool = False
    # What has been recorded since the last reply. A request that is tried again repeats it.
    told: set[ModelInput] = field(default_factory=set)


class Transcript:
    """Writes the gateway's requests and replies to a trajectory, each subagent's to its own."""

    def __init__(self, trajectory: TrajectoryWriter, spawn_tools: Sequence[str], *, resumed: bool) -> None:
        self.trajectory = trajectory
        self._spawn_tools = spawn_tools
        self._speakers = {"": _Speaker(trajectory, instructed=resumed)}
        # A subagent may speak before or after the result that names it, so each waits here for the other.
        self._spawn_calls: set[str] = set()
        self._spawn_results: list[tuple[TrajectoryWriter, ModelInput]] = []
        self._unlinked: list[_Speaker] = []

    def asked(self, names: Sequence[str], instructions: str, new_inputs: Sequence[ModelInput]) -> None:
        with self.trajectory.batch():
            speaker = self._speaker(names)
            if instructions and not speaker.instructed:
                speaker.trajectory.system(instructions)
            speaker.instructed = True
            for item in [item for item in new_inputs if item not in speaker.told]:
                if item.kind == "result":
                    speaker.trajectory.result(item.call_id, item.text, failed=item.failed)
                    if item.call_id in self._spawn_calls:
                        self._spawn_results.append((speaker.trajectory, item))
                elif item.kind == "user":
                    speaker.trajectory.user(item.text)
                else:
                    speaker.trajectory.system(item.text)
            speaker.told.update(new_inputs)
            self._link()

    def answered(self, names: Sequence[str], reply: Reply, usage: Usage, *, whole: bool) -> None:
        with self.trajectory.batch():
            speaker = self._speaker(names)
            speaker.trajectory.reply(reply.text, calls=reply.calls, reasoning=reply.reasoning, usage=usage)
            self._spawn_calls.update(call.id for call in reply.calls if call.name in self._spawn_tools)
            if whole:
                speaker.told.clear()

    def _speaker(self, names: Sequence[str]) -> _Speaker:
        key = names[0] if names else ""
        if key not in self._speakers:
            self._speakers[key] = _Speaker(self.trajectory.subagent(names[-1].strip('"')), names)
            self._unlinked.append(self._speakers[key])
        return self._speakers[key]

    def _link(self) -> None:
        for child in list(self._unlinked):
            for parent, result in self._spawn_results:
                if any(name in result.text for name in child.names):
                    parent.link(result.call_id, child.trajectory)
                    self._unlinked.remove(child)
                    break
