"""The same bundles through Harbor and through runner, whole process against whole process.

BENCH_RACE=TRIALSxROUNDS sets the size. The flagship's seeds, the trials of real work, and those of the
set-ups of Harbor that have no target, are a fifth of TRIALS. BENCH_RACE_ONLY=real runs the real work alone.
Every round runs each entrant in turn, starting one further on than the last, and a ratio compares times from
one round. Images and seed data are made beforehand for both tools, and the install cache for ours. Harbor
still runs a cached build in each trial unless the task names its image, so that is timed too.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from benchmarks import real_work
from benchmarks.commands import FLAGSHIP
from benchmarks.figures import Figure, seconds
from runner.common.errors import RunnerError
from runner.common.text import count
from runner.sandbox.backends import open_backend
from tests.support import harbor
from tests.support.bundles import write_task
from tests.support.cli import runner
from tests.support.model_server import ModelServer

FULL_SIZE, PARALLEL = 100, 4
BY_PHASE = ("native", "docker", "shared", "flagship", "installs", "bug fix")
NAMESPACES = "unshare --map-root-user --mount --pid --fork --mount-proc --net --uts --ipc true"
# What stops an entrant, which is then reported as missing. A wrong reward is one of them.
FAILURES = (AssertionError, RunnerError, OSError, subprocess.CalledProcessError)


@dataclass
class Entrant:
    name: str
    # Runs the work, as a job in the folder that it is given.
    work: Callable[[Path], object]
    # How many trials of how many steps must earn 1.0.
    trials: int = 0
    steps: int = 1
    # A quick entrant runs several times in a round, so that a hiccup does not decide a ratio.
    repeats: int = 1
    missing: str = ""
    rounds: list[list[float]] = field(default_factory=list)
    # For each of our jobs, the mean seconds that a trial spent in each phase.
    phases: list[Counter[str]] = field(default_factory=list)

    def run_round(self, scratch: Path) -> None:
        if not self.missing:
            try:
                self.rounds.append([self._run(scratch) for _ in range(self.repeats)])
            except FAILURES as error:
                self.missing, self.rounds, self.phases = cause(error), [], []

    def _run(self, scratch: Path) -> float:
        job = Path(tempfile.mkdtemp(dir=scratch), "job")
        elapsed = seconds(lambda: self.work(job))
        results, spent = harbor.results(job), Counter[str]()
        assert len(results) == self.trials, f"{len(results)} of {self.trials} trials ran"
        for result in results:
            earned = [one if isinstance(one, str) else one["reward"] for one in harbor.step_rewards(result)]
            assert earned == [1] * self.steps, f"a trial earned {earned}"
            for span in result.get("runner", {}).get("timings", ()):
                spent[span["phase"]] += span["seconds"] / self.trials
        self.phases.append(spent)
        print(f"{self.name}: {elapsed:.2f} s", file=sys.stderr)
        return elapsed

    def figure(self) -> Figure:
        times = [one for times in self.rounds for one in times]
        each = f"{statistics.median(times) / self.trials:.3g} s a trial" if times and self.trials > 1 else ""
        return Figure(self.name, times, "s", note=self.missing or each)

    def by_phase(self) -> Iterator[Figure]:
        for phase in self.phases[0] if self.phases else ():
            yield Figure(f"{self.name}: a trial's {phase}", [one[phase] * 1000 for one in self.phases], "ms")


def cause(error: Exception) -> str:
    return " ".join(str(error).replace("|", "/").split())[-200:] or repr(error)


def ratio(name: str, slow: Entrant, fast: Entrant, note: str = "", **target: float) -> Figure:
    if absent := [one.name for one in (slow, fast) if one.missing]:
        return Figure(name, [], "x", note=f"needs {'; '.join(absent)}", **target)
    pairs = zip(slow.rounds, fast.rounds, strict=True)
    return Figure(
        name, [statistics.median(a) / statistics.median(b) for a, b in pairs], "x", note=note, **target
    )


def size() -> tuple[int, int]:
    given = os.environ.get("BENCH_RACE", f"{FULL_SIZE}x3")
    if not (match := re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", given)):
        sys.exit(f"BENCH_RACE is {given!r}. Write TRIALSxROUNDS, such as 20x3.")
    return int(match[1]), int(match[2])


def ours(
    bundle: Path, backend: str, job: Path, *, options: tuple[object, ...], env: dict[str, str] | None = None
) -> None:
    runner(
        "run",
        bundle,
        "-e",
        backend,
        "-n",
        PARALLEL,
        "-o",
        job.parent,
        "--job-name",
        job.name,
        *options,
        env=env,
        expect=0,
    )


def theirs(bundles: Path, override: str | None, attempts: int, job: Path) -> None:
    harbor.run_harbor(bundles, job, "-n", PARALLEL, "-k", attempts, override=override)


def floor(trials: int, _: Path) -> None:
    command = ["xargs", "-n", "1", "-P", str(PARALLEL), *NAMESPACES.split()]
    subprocess.run(command, input=b"x\n" * 2 * trials, check=True, capture_output=True)


def prepare_ours(backend: str, trivial: Path) -> None:
    runner("image", "prepare", trivial, "-e", backend, expect=0)


def prepare_flagship(seeds: int, exported: Path) -> None:
    """Exporting builds our image and fills our seed cache, so neither tool generates data in the race."""
    runner("export", FLAGSHIP, "--seeds", f"0-{seeds - 1}", "-e", "native", "-o", exported, expect=0)


def prepare_harbor(bundles: Path, copy: Path, dockerfile: Path | None = None) -> None:
    """Harbor builds in every trial and removes the image after it. A tag of ours keeps the layers cached."""
    assert harbor.installed(), harbor.NOT_INSTALLED
    assert os.environ.get("DOCKER_HOST"), "Harbor runs only on an engine that DOCKER_HOST names."
    with closing(open_backend("docker")) as docker:
        harbor.without_registry(docker, bundles, copy, dockerfile)
    # Compose adds this label as a last step, which would otherwise miss the cache each time.
    build = ["build", "--quiet", "--label", "com.docker.compose.image.builder=classic"]
    for number, context in enumerate(sorted(copy.rglob("environment"))):
        harbor.docker_cli(*build, "--tag", f"runner-race:{copy.name}-{number}", context)


def prepare_prebuilt(plain: Path, copy: Path) -> None:
    """The same task, naming the image that `prepare_harbor` built for it."""
    settings = f'{(plain / "task.toml").read_text()}docker_image = "runner-race:{plain.name}-0"\n'
    write_task(copy, {"task.toml": settings})


def ready(preparation: Callable[[], object], *entrants: Entrant) -> None:
    try:
        preparation()
    except FAILURES as error:
        for entrant in entrants:
            entrant.missing = entrant.missing or cause(error)


def line_up(scratch: Path, trials: int) -> dict[str, Entrant]:
    few = max(1, trials // 5)
    trivial, exported = write_task(scratch / "trivial"), scratch / "exported"
    plain, prebuilt, flagship = scratch / "plain", scratch / "prebuilt", scratch / "flagship"

    def batch(who: str, number: int = trials) -> str:
        return f"{count(number, 'trivial trial')}, {PARALLEL} at a time: {who}"

    def us(name: str, backend: str, number: int, *options: str, repeats: int = 1) -> Entrant:
        work = partial(ours, trivial, backend, options=("-k", number, *options))
        return Entrant(name, work, number, repeats=repeats)

    def them(name: str, override: str | None, number: int, bundle: Path = plain) -> Entrant:
        return Entrant(name, partial(theirs, bundle, override, number), number)

    on_seeds = partial(ours, FLAGSHIP, "native", options=("--seeds", f"0-{few - 1}"))
    entrants = {
        "native": us(batch("native"), "native", trials, repeats=3),
        "floor": Entrant(batch("two bare sets of namespaces each"), partial(floor, trials), repeats=3),
        "tuned": them(batch("tuned Harbor"), harbor.TUNED, trials),
        "docker": us(batch("Docker"), "docker", trials),
        "shared": us(batch("Docker, shared mode"), "docker", trials, "--verifier-mode", "shared"),
        "stock": them(batch("Harbor as it comes", few), None, few),
        "prebuilt": them(batch("tuned Harbor with docker_image", few), harbor.TUNED, few, prebuilt),
        "one native": us("One trivial trial: native", "native", 1, repeats=5),
        "one tuned": them("One trivial trial: tuned Harbor", harbor.TUNED, 1),
        "one docker": us("One trivial trial: Docker", "docker", 1),
        "one stock": them("One trivial trial: Harbor as it comes", None, 1),
        "flagship": Entrant(f"The flagship on {count(few, 'seed')}: native", on_seeds, few, steps=2),
        "flagship tuned": Entrant(
            f"The flagship on {count(few, 'seed')}: its export under tuned Harbor",
            partial(theirs, flagship, harbor.TUNED, 1),
            few,
            steps=2,
        ),
    }
    dockerfile = FLAGSHIP / "environment" / "Dockerfile"
    for preparation, keys in [
        (partial(prepare_ours, "native", trivial), ["native", "one native"]),
        (partial(prepare_ours, "docker", trivial), ["docker", "shared", "one docker"]),
        (partial(prepare_flagship, few, exported), ["flagship"]),
        (partial(prepare_harbor, trivial, plain), ["tuned", "stock", "prebuilt", "one tuned", "one stock"]),
        (partial(prepare_prebuilt, plain, prebuilt), ["prebuilt"]),
        (partial(prepare_harbor, exported, flagship, dockerfile), ["flagship tuned"]),
    ]:
        ready(preparation, *(entrants[key] for key in keys))
    if not entrants["tuned"].missing:
        # The first start of a new installation compiles its modules, which no later one does.
        warm_up = them("Warming Harbor up", harbor.TUNED, 1)
        warm_up.run_round(scratch)
    return entrants


def real_line_up(scratch: Path, trials: int, model: ModelServer) -> dict[str, Entrant]:
    """Tests that install pytest, and a bug that a scripted model fixes."""
    few = max(1, trials // 5)
    installs, bug_fix = scratch / "installs", write_task(scratch / "bug-fix", real_work.BUG_FIX)
    their_installs, their_bug_fix = scratch / "their-installs", scratch / "their-bug-fix"

    def write_installs() -> None:
        write_task(installs, real_work.with_wheels(scratch / "wheels"))

    def their_loop(job: Path) -> None:
        options = ("-n", PARALLEL, "-k", few, "-a", "scripted_loop:Loop")
        env = {**model.env(), "PYTHONPATH": str(real_work.HARBOR_LOOP.parent)}
        harbor.run_harbor(their_bug_fix, job, *options, override=harbor.TUNED, env=env)

    def native(bundle: Path, *options: str) -> Callable[[Path], None]:
        return partial(ours, bundle, "native", options=("-k", few, *options), env=model.env())

    installing, fixing = (
        f"{count(few, 'trial')} whose tests install pytest",
        f"{count(few, 'trial')} of a bug fix",
    )
    entrants = {
        "installs": Entrant(f"{installing}: native", native(installs), few),
        "installs uncached": Entrant(
            f"{installing}: native, --no-install-cache", native(installs, "--no-install-cache"), few
        ),
        "installs tuned": Entrant(
            f"{installing}: tuned Harbor", partial(theirs, their_installs, harbor.TUNED, few), few
        ),
        "bug fix": Entrant(f"{fixing}: native", native(bug_fix, "-m", "openai/scripted"), few),
        "bug fix tuned": Entrant(f"{fixing}: tuned Harbor", their_loop, few),
    }
    for preparation, keys in [
        (write_installs, ["installs", "installs uncached", "installs tuned"]),
        (partial(prepare_ours, "native", installs), ["installs", "installs uncached"]),
        (partial(prepare_ours, "native", bug_fix), ["bug fix"]),
        (partial(prepare_harbor, installs, their_installs), ["installs tuned"]),
        (partial(prepare_harbor, bug_fix, their_bug_fix), ["bug fix tuned"]),
    ]:
        ready(preparation, *(entrants[key] for key in keys))
    return entrants


def real_ratios(of: dict[str, Entrant]) -> list[Figure]:
    return [
        ratio(
            "Tests that install: tuned Harbor over native", of["installs tuned"], of["installs"], at_least=8
        ),
        ratio(
            "Tests that install: native without the cache over native",
            of["installs uncached"],
            of["installs"],
        ),
        ratio("A bug fix: tuned Harbor over native", of["bug fix tuned"], of["bug fix"]),
    ]


def ratios(of: dict[str, Entrant], trials: int) -> list[Figure]:
    note = "" if trials == FULL_SIZE else f"the target is for {FULL_SIZE} trials and {FULL_SIZE // 5} seeds"
    return [
        ratio("Tuned Harbor over native", of["tuned"], of["native"], note, at_least=75),
        ratio("Native over bare namespaces", of["native"], of["floor"], note, at_most=5),
        ratio("Tuned Harbor over Docker", of["tuned"], of["docker"], note, at_least=2.2),
        ratio("Tuned Harbor over Docker in shared mode", of["tuned"], of["shared"], note, at_least=4),
        ratio("One trial: tuned Harbor over native", of["one tuned"], of["one native"], at_least=10),
        ratio("One trial: Harbor as it comes over native", of["one stock"], of["one native"]),
        ratio(
            "The flagship: tuned Harbor over native", of["flagship tuned"], of["flagship"], note, at_least=3
        ),
    ]


def measure() -> list[Figure]:
    (trials, rounds), started = size(), time.perf_counter()
    load = os.getloadavg()[0]
    only_real = os.environ.get("BENCH_RACE_ONLY") == "real"
    with tempfile.TemporaryDirectory() as folder, ModelServer(real_work.fix_the_bug) as model:
        entrants = {} if only_real else line_up(Path(folder), trials)
        entrants |= real_line_up(Path(folder), trials, model)
        order = list(entrants.values())
        for number in range(rounds):
            turn = number % len(order)
            for entrant in order[turn:] + order[:turn]:
                entrant.run_round(Path(folder))
    machine = f"{os.cpu_count()} cores, load {load:.1f} at the start"
    return [
        Figure(
            f"The race, with BENCH_RACE={trials}x{rounds}", [time.perf_counter() - started], "s", note=machine
        ),
        *([] if only_real else ratios(entrants, trials)),
        *real_ratios(entrants),
        *(entrant.figure() for entrant in order),
        *(one for key in BY_PHASE if key in entrants for one in entrants[key].by_phase()),
    ]
