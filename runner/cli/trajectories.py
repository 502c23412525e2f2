"""`runner trajectories`: jobs' conversations as a file to fine-tune on."""

import json
import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from runner.cli.options import new_command
from runner.cli.output import note, warn, writing_to
from runner.common.errors import InputError, RunnerError
from runner.common.text import count

if TYPE_CHECKING:
    from runner.records.trial import TrialResult

app = new_command()
# JSON allows these in a string, and some readers of JSONL take them for the end of a line.
_LINE_ENDS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


@app.command(epilog="Example: runner trajectories jobs/nightly --min-score 1 -o train.jsonl")
def trajectories(
    jobs: Annotated[list[Path], Argument(metavar="JOB", help="Job folders, ours or Harbor's.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Write to this file.")],
    min_score: Annotated[
        float | None, Option(metavar="SCORE", help="Leave out the trials that scored less.")
    ] = None,
    include_flagged: Annotated[
        bool, Option("--include-flagged", help="Keep the trials that have flags, such as for cheating.")
    ] = False,
    text_arguments: Annotated[
        bool, Option("--text-arguments", help="Write a tool call's arguments as JSON text, as OpenAI does.")
    ] = False,
) -> None:
    """Write conversations as JSONL, in the chat form that fine-tuning tools read."""
    from runner.common.files import writing_atomic
    from runner.records.job import load_job
    from runner.report.fine_tuning import training_rows

    if min_score is not None and not math.isfinite(min_score):
        raise InputError(f"--min-score is {min_score}. Give a number, such as 1.")
    if output.exists() and not output.is_file():
        raise InputError(f"{output} is not a regular file. Name one with -o, such as train.jsonl.")
    loaded = {job.dir: job for job in map(load_job, jobs)}.values()
    left_out, written = Counter[str](), Counter[Path | None]()

    def lines() -> Iterator[str]:
        for trial in (trial for job in loaded for trial in job.trials):
            if reason := _why_not(trial, min_score, include_flagged):
                left_out[reason] += 1
                continue
            try:
                rows = training_rows(trial, text_arguments=text_arguments)
            except InputError as error:
                warn(str(error))
                left_out["with a damaged trajectory"] += 1
                continue
            left_out["with no conversation"] += not rows
            for row in rows:
                written[trial.dir] += 1
                text = json.dumps(row, ensure_ascii=False).translate(_LINE_ENDS)
                yield text.encode(errors="replace").decode() + "\n"

    def rest() -> str:
        parts = [f"{number:,} {reason}" for reason, number in left_out.most_common() if number]
        return f" Trials left out: {', '.join(parts)}." if parts else ""

    for problem in (problem for job in loaded for problem in job.problems):
        warn(problem)
    with writing_to(output), writing_atomic(output) as file:
        file.writelines(lines())
        if not written:
            raise RunnerError(f"There is no conversation to write, so {output} was not written.{rest()}")
    conversations, trials = count(written.total(), "conversation"), count(len(written), "trial")
    note(f"Wrote {conversations} of {trials} to {output}.{rest()}")


def _why_not(trial: "TrialResult", min_score: float | None, include_flagged: bool) -> str | None:
    from runner.grading.scoring import reaches

    if trial.score is None:
        return "with no score"
    if (trial.flags or trial.tampered) and not include_flagged:
        return "flagged (see --include-flagged)"
    return None if min_score is None or reaches(trial.score, min_score) else "under --min-score"
