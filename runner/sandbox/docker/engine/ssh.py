"""An engine at ssh://HOST, reached by having the user's own ssh program forward its socket."""

import select
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from runner.common.errors import MachineError
from runner.sandbox.docker.engine.endpoint import DEFAULT_SOCKET, Endpoint


class SshTunnel:
    def __init__(self, address: str, seconds: float) -> None:
        url = urlsplit(address)
        # A socket's path must be short, which macOS's own temporary folder is not.
        self._folder = tempfile.TemporaryDirectory(prefix="runner-ssh-", dir="/tmp")
        near, log = Path(self._folder.name, "docker.sock"), Path(self._folder.name, "log")
        self.endpoint = Endpoint(f"unix://{near}")
        options = ["-T", "-o", "BatchMode=yes", "-o", "ExitOnForwardFailure=yes", "-o", "ControlPath=none"]
        forward = ["-L", f"{near}:{url.path if url.path.strip('/') else DEFAULT_SOCKET}"]
        try:
            with log.open("wb") as errors:
                # `cat` ends, and ssh with it, when the runner does. Ctrl-C must not reach it first.
                self._process = subprocess.Popen(
                    ["ssh", *options, *forward, f"ssh://{url.netloc}", "echo ready; exec cat"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    start_new_session=True,
                )
        except OSError as error:
            self._folder.cleanup()
            raise MachineError(f"{address} needs ssh: {error.strerror}. Install OpenSSH's client.") from None
        output = self._process.stdout
        if not (output and select.select([output], [], [], seconds)[0] and output.read(1)):
            cause = log.read_text(errors="replace").strip()[-300:] or f"no answer in {seconds:g} s"
            self.close()
            raise MachineError(
                f"{address} cannot be reached ({cause}). Make `ssh` work there with no prompt."
            )

    def close(self) -> None:
        with self._process:
            self._process.kill()
        self._folder.cleanup()
