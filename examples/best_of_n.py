"""Best-of-N search by forking: try commands in forks, grade each, and go on from the best.

    python examples/best_of_n.py

A real search would sample its candidates from a model.
"""

import asyncio
from pathlib import Path

import runner

TASK = Path(__file__).parent / "largest-number"
# Two moves, each with three candidates.
MOVES = [
    [
        f"{order} numbers.txt > sorted.txt; tail -n 1 sorted.txt > answer.txt"
        for order in ("cat", "sort", "sort -n")
    ],
    ["head -n 1 sorted.txt > answer.txt", "rm answer.txt", "rm sorted.txt"],
]


async def value(episode: runner.Episode) -> float:
    """What the work so far would earn. Submitting a fork leaves the episode as it is."""
    async with await episode.fork() as probe:
        reward = (await probe.submit()).reward
    if reward is None:
        raise RuntimeError("The grading failed, which says nothing of the work.")
    return reward


async def search(seed: int = 7) -> runner.Rollout:
    async with runner.Session() as session:
        best = await session.episode(TASK, seed=seed)
        for commands in MOVES:
            async with best:
                branches = [await best.fork() for _ in commands]
            await asyncio.gather(
                *(one.exec(command) for one, command in zip(branches, commands, strict=True))
            )
            values = await asyncio.gather(*map(value, branches))
            for command, earned in zip(commands, values, strict=True):
                print(f"{earned:.0f}  {command}")
            best = branches.pop(values.index(max(values)))
            await asyncio.gather(*(one.close() for one in branches))
        await best.submit()
    assert best.rollout
    return best.rollout


if __name__ == "__main__":
    print(f"The best line scores {asyncio.run(search()).score}")
