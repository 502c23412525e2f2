"""Joining a cluster. Left to itself, Ray spends many minutes on an address that does not answer."""

import importlib.util
import logging
import os
import re
import signal
import socket
import threading
from collections.abc import Callable

from runner.common.background import in_background
from runner.common.errors import InputError, MachineError

PROBE_SECONDS = 5
JOIN_SECONDS = 30
HOW = "Run this on a machine where `ray start` has run, and give the address that it printed."
# Ray prints its notices to standard output, whatever `log_to_driver` says, but not the lines that its
# deduplication skips. The driver reports a lost node or worker itself.
NO_NOTICES = {"RAY_DEDUP_LOGS": "1", "RAY_DEDUP_LOGS_SKIP_REGEX": "^"}


def connect(address: str) -> Callable[[], None]:
    """Join the cluster, and return the function that disconnects."""
    place = _host_and_port(address)
    if importlib.util.find_spec("ray") is None:
        raise MachineError("--ray needs Ray. Run: pip install 'task-bundle-runner[ray]'")
    if place:
        try:
            socket.create_connection(place, PROBE_SECONDS).close()
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise MachineError(f"No Ray cluster answers at {address}: {cause}. {HOW}") from None
    os.environ.update(NO_NOTICES)  # Ray reads them when it is imported.
    import ray

    joined = in_background(lambda: ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False))
    try:
        joined.result(JOIN_SECONDS)
    except Exception as error:
        cause = " ".join(str(error).split()).rstrip(".") or f"it gave no answer in {JOIN_SECONDS} s"
        raise MachineError(f"The Ray cluster at {address} cannot be joined: {cause}. {HOW}") from None
    if threading.current_thread() is threading.main_thread() and (ours := signal.getsignal(signal.SIGTERM)):
        # Ray's native code has put in a handler of its own, which prints a crash report.
        signal.signal(signal.SIGTERM, ours)
    disconnect: Callable[[], None] = ray.shutdown
    return disconnect


def _host_and_port(address: str) -> tuple[str, int] | None:
    if address == "auto":
        return None
    match = re.fullmatch(r"([\w.-]+|\[[0-9A-Fa-f:]+\]):([0-9]{1,5})", address)
    if not match or not 0 < int(match[2]) < 65536:
        raise InputError(f"--ray takes the head's HOST:PORT, such as 10.0.0.1:6379, or auto. {HOW}")
    return match[1].strip("[]"), int(match[2])
