"""A trajectory's JSON in pieces, so that a new message changes few of them and moves none."""

from collections.abc import Sequence

from pydantic import BaseModel

from runner.records.trajectory import AtifStep, Trajectory

_SPACES = b" " * 4096
# The fields that change as a conversation goes on, and so come after its steps.
_CHANGING = ("final_metrics", "extra")


def step_start(step: AtifStep, *, first: bool) -> bytes:
    """A step up to its results, which come later."""
    return (b"" if first else b",") + _json(step, "observation").removesuffix(b"}")


def step_end(step: AtifStep, known: Sequence[bytes] = ()) -> list[bytes]:
    """The rest of a step: a piece for each result, and one to close it. The first results are `known`."""
    if step.observation is None:
        return [b"}"]
    pieces = list(known)
    for result in step.observation.results[len(known) :]:
        pieces.append((b"," if pieces else b',"observation":{"results":[') + _json(result))
    return [*pieces, b"]}}"]


def document(
    rest: Trajectory, steps: Sequence[bytes], subagents: Sequence[Sequence[bytes]], *, room_to_grow: bool
) -> list[bytes]:
    """A conversation's pieces, given those of its steps and its subagents, and its other fields in `rest`.

    With `room_to_grow`, spaces round its size up to a power of two, so that what follows seldom moves.
    """
    start = _json(rest, "steps", *_CHANGING).removesuffix(b"}") + b',"steps":['
    end = rest.model_dump_json(include=set(_CHANGING), exclude_none=True, warnings=False)[1:-1]
    pieces = [start, *steps, b"]," + end.encode()]
    if room_to_grow:
        size = sum(map(len, pieces))
        blocks, odd = divmod((1 << size.bit_length()) - size, len(_SPACES))
        pieces += [_SPACES[:odd], *[_SPACES] * blocks]
    for index, subagent in enumerate(subagents):
        pieces += [b"," if index else b',"subagent_trajectories":[', *subagent]
    return [*pieces, b"]}" if subagents else b"}"]


def _json(part: BaseModel, *without: str) -> bytes:
    return part.model_dump_json(exclude=set(without), exclude_none=True, warnings=False).encode()
