"""Checks on the tasks of one review against each other."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from runner.authoring.review.findings import Finding
from runner.authoring.review.subject import Subject

IDS = ("near-copy", "duplicate-name", "no-canary")
# The share of three-word runs that two tasks must have in common, in their instructions and in their code.
ALIKE = 0.8
_CANARY = re.compile(r"(?im)^[ \t]*(?:#|<!--).*canary")


@dataclass(frozen=True)
class Outline:
    """All that is kept of a task for the comparison, so that a big suite's files are not held in memory."""

    name: str
    path: Path
    instruction: str
    has_canary: bool
    prose: frozenset[int]
    code: frozenset[int]


def outline(subject: Subject) -> Outline:
    task = subject.task
    texts = [subject.text(step.instruction) for step in task.steps]
    code = [source.code for source in (*subject.tests, *subject.solutions) if source.is_code]
    return Outline(
        name=task.name,
        path=task.path,
        instruction=subject.name_of(task.steps[0].instruction),
        has_canary=any(_CANARY.search(text) for text in texts),
        prose=_trigrams(_CANARY.sub("", "\n".join(texts))),
        code=_trigrams("\n".join(code)),
    )


def _trigrams(text: str) -> frozenset[int]:
    words = text.lower().split()
    return frozenset(map(hash, zip(words, words[1:], words[2:], strict=False)))


def compare(outlines: Sequence[Outline]) -> Iterator[tuple[Path, Finding]]:
    first_named: dict[str, Outline] = {}
    marked = sum(each.has_canary for each in outlines)
    for each in outlines:
        if (first := first_named.setdefault(each.name, each)) is not each:
            message = f"{first.path} is also named {each.name}, so reports would mix the two."
            yield each.path, Finding("duplicate-name", "task.toml", 1, message, "Rename one under [task].")
        if not each.has_canary and marked > len(outlines) / 2:
            message = f"{marked} of the {len(outlines)} tasks have a contamination marker, and this has none."
            fix = "Copy the set's canary comment to the top of the instruction."
            yield each.path, Finding("no-canary", each.instruction, 1, message, fix)
    for copy, original in _near_copies(outlines):
        message = f"its instructions, tests and solution are nearly those of {original.path.name}."
        fix = "Remove one, or make them one task with seeds."
        yield copy.path, Finding("near-copy", copy.instruction, 1, message, fix)


def _near_copies(outlines: Sequence[Outline]) -> Iterator[tuple[Outline, Outline]]:
    """Each task that is nearly an earlier one, with that one.

    Two sets this alike must share one of their rarest members, so most pairs need no look.
    """
    frequency = Counter(chain.from_iterable(each.prose for each in outlines))
    repeated = {run for run, times in frequency.items() if times > 1}
    holders: dict[int, list[int]] = defaultdict(list)
    for index, each in enumerate(outlines):
        shareable = each.prose & repeated
        enough = len(shareable) - math.floor(ALIKE * len(each.prose)) + 1
        if enough <= 0:
            continue
        rarest = sorted(shareable, key=lambda run: (frequency[run], run))[:enough]
        for other in sorted(set().union(*(holders[run] for run in rarest))):
            if _alike(each.prose, outlines[other].prose) and _alike(each.code, outlines[other].code):
                yield each, outlines[other]
                break
        for run in rarest:
            holders[run].append(index)


def _alike(one: frozenset[int], other: frozenset[int]) -> bool:
    common = len(one & other)
    return common >= ALIKE * (len(one) + len(other) - common)
