"""Running a RUN line in a sandbox."""

import posixpath
import time
from collections.abc import Sequence

from runner.common.masking import mask
from runner.common.text import printable
from runner.sandbox.archive import Member
from runner.sandbox.image.host_settings import build_settings
from runner.sandbox.image.stages import CacheMount, ResolvedLine
from runner.sandbox.native.images.session import BuildSession
from runner.sandbox.native.images.sources import real_path
from runner.sandbox.native.images.store import StoredImage
from runner.sandbox.protocol import BuildError, Command, Progress, Sandbox
from runner.sandbox.reading import stat_path

_PROGRAM = "/etc/runner-heredoc"


class OutputTail:
    """Keeps the end of a command's output, and shows its latest line now and then."""

    KEPT_BYTES = 16384
    KEPT_LINES = 20
    SECONDS_BETWEEN = 3

    def __init__(self, progress: Progress, secrets: Sequence[str]) -> None:
        self._progress, self._secrets = progress, secrets
        self._end = b""
        self._shown = time.monotonic()

    def write(self, chunk: bytes) -> None:
        self._end = (self._end + chunk)[-self.KEPT_BYTES :]
        if time.monotonic() - self._shown > self.SECONDS_BETWEEN:
            self._shown = time.monotonic()
            # Whole lines only: half a secret would not be masked.
            for line in self._lines(self._end.rpartition(b"\n")[0])[-1:]:
                self._progress(f"  {line.strip()[:100]}")

    def _lines(self, data: bytes) -> list[str]:
        text = mask(data.decode(errors="replace"), self._secrets)
        return [printable(line) for line in text.splitlines() if line.strip()]

    def __str__(self) -> str:
        lines = self._lines(self._end)[-self.KEPT_LINES :]
        return "\n    ".join(["Its last output:", *lines]) if lines else "It printed nothing."


def run(session: BuildSession, image: StoredImage, line: ResolvedLine[StoredImage], layer: str) -> None:
    """Run the line's command on `image`, and keep what it changes as `layer`."""
    host, step = build_settings(), line.instruction
    files, argv = dict(host.files), list(line.argv)
    if step.is_program:
        files[_PROGRAM] = step.script.encode()
        argv = [*line.interpreter, _PROGRAM]
    output = OutputTail(session.progress, host.secrets)
    with session.sandbox(image, "none" if step.flag("network") == "none" else "host", files) as sandbox:
        made = [path for cache in line.caches for path in _make_target(sandbox, image.workdir, cache)]
        ended = sandbox.run(
            Command(
                argv,
                cwd=image.workdir,
                user=image.user or None,
                env={**host.variables, **line.before.variables},
                timeout=max(session.remaining, 0.001),
                output=output.write,
            )
        )
        if ended.timed_out:
            raise BuildError(f"{session.timeout_error} {output}") from session.timeout_error
        if ended.code:
            cause = "ran out of memory" if ended.out_of_memory else f"exited with code {ended.code}"
            raise BuildError(f"it {cause}. {output}")
        if made:  # BuildKit leaves no mount point behind. Those that hold files stay, for a later RUN.
            sandbox.run(Command(["rmdir", *reversed(made)], cwd="/", user="0", timeout=60))
        sandbox.commit(layer)


def _make_target(sandbox: Sandbox, workdir: str, cache: CacheMount) -> list[str]:
    """Make what is missing of a cache mount's folder, and return those paths, outermost first."""
    path = target = real_path(sandbox, posixpath.join(workdir, cache.target))
    missing: list[str] = []
    while path and stat_path(sandbox, path) is None:
        missing.insert(0, path)
        path = posixpath.dirname(path)
    modes = {f"/{path}": cache.mode if path == target else 0o755 for path in missing}
    sandbox.put([Member(path, None, mode=mode, owner=cache.owner) for path, mode in modes.items()])
    return list(modes)
