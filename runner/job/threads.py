"""Working through a list on several threads, without ever holding the list."""

import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

from runner.common import preload
from runner.common.cancel import Cancel

Item = TypeVar("Item")


def work_through(items: Iterable[Item], work: Callable[[Item], object], threads: int, cancel: Cancel) -> None:
    """Returns once every thread has. An exception, here or in `work`, cancels the rest and is raised."""
    remaining, lock, failures = iter(items), threading.Lock(), list[BaseException]()

    def worker(done: threading.Event) -> None:
        try:
            while not cancel.requested:
                with lock:
                    item = next(remaining)
                work(item)
        except StopIteration:
            pass
        except BaseException as error:
            failures.append(error)
            cancel.request(str(error))
        finally:
            done.set()

    # Events, since Ctrl-C in the middle of `Thread.join` leaves the thread looking finished.
    finished: list[threading.Event] = []
    try:
        for _ in range(threads):
            done = threading.Event()
            threading.Thread(target=worker, args=(done,), daemon=True).start()
            finished.append(done)
        preload.use_the_wait()
        _wait(finished)
    except BaseException:
        cancel.request("Interrupted.")
        _wait(finished)
        raise
    if failures:
        raise failures[0]


def _wait(events: list[threading.Event]) -> None:
    for event in events:
        # Waking now and then lets a signal that another thread took be handled.
        while not event.wait(0.2):
            pass
