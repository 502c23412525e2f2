"""Harbor's own trials on our sandbox, against the same Harbor tuned on Docker. BENCH_RACE sets the size."""

import os
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import race
from benchmarks.figures import Figure
from runner.common.text import count
from tests.support import harbor
from tests.support.bundles import write_task


def on_our_sandbox(bundle: Path, attempts: int, job: Path) -> None:
    harbor.run_harbor(bundle, job, "-n", race.PARALLEL, "-k", attempts, *harbor.NATIVE)


def measure() -> list[Figure]:
    (trials, rounds), load = race.size(), os.getloadavg()[0]
    batch = f"{count(trials, 'trivial trial')}, {race.PARALLEL} at a time"
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        trivial, plain = write_task(scratch / "trivial"), scratch / "plain"
        native = race.Entrant(
            f"{batch}: Harbor on our sandbox", partial(on_our_sandbox, trivial, trials), trials
        )
        docker = race.Entrant(
            f"{batch}: tuned Harbor on Docker", partial(race.theirs, plain, harbor.TUNED, trials), trials
        )
        race.ready(partial(race.prepare_harbor, trivial, plain), docker)
        # This builds our image, and compiles Harbor's modules for both.
        race.ready(partial(on_our_sandbox, trivial, 1, scratch / "warm-up"), native)
        for number in range(rounds):
            for entrant in (docker, native) if number % 2 else (native, docker):
                entrant.run_round(scratch)
    note = f"the target is for {race.FULL_SIZE} trials; {os.cpu_count()} cores, load {load:.1f} at the start"
    ratio = race.ratio("Harbor on Docker over Harbor on our sandbox", docker, native, note, at_least=5)
    return [ratio, native.figure(), docker.figure()]
