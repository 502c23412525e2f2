"""Progress on standard error: a live bar on a terminal, and plain lines anywhere else."""

import sys
from typing import TYPE_CHECKING, Self

from runner.cli.output import cell, console, note
from runner.common.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID


class Bar:
    """Safe to use from many threads."""

    def __init__(self) -> None:
        self.live = sys.stderr.isatty()
        self._shown: tuple[Progress, TaskID] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._shown:
            self._shown[0].stop()
            self._shown = None

    def start(self, total: int | None) -> None:
        if not self.live:
            return
        from rich import progress

        bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.BarColumn(bar_width=24),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self._shown = bar, bar.add_task("", total=total)
        bar.start()

    def advance(self, status: str = "") -> None:
        if self._shown:
            self._shown[0].update(self._shown[1], advance=1, description=status)

    def describe(self, status: str) -> None:
        if self._shown:
            self._shown[0].update(self._shown[1], description=printable(status))

    def line(self, text: str, style: str = "") -> None:
        if self._shown:
            self._shown[0].console.print(cell(text, style), soft_wrap=True)
        else:
            note(text)
