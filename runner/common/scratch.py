"""A temporary folder that goes even if this process is killed."""

import subprocess
import tempfile
from pathlib import Path


class ScratchFolder:
    """A shell removes it, once its input has a line or has ended. The kernel ends it with this process."""

    def __init__(self, parent: Path | None) -> None:
        self.path = Path(tempfile.mkdtemp(prefix=".runner-", dir=parent))
        self._remover = subprocess.Popen(
            ["/bin/sh", "-c", 'read -r _; rm -rf -- "$1"', "runner-scratch", self.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def close(self) -> None:
        # The line is for when a forked copy of this process holds the pipe open.
        self._remover.communicate(b"\n")
