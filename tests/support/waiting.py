from concurrent import futures

from runner.common.deadline import Deadline, OutOfTime


def runs_out_when(event):
    """A `Deadline` whose deadline is the event, so that a slow machine cannot bring it forward."""

    class UntilEvent(Deadline):
        def wait(self, future):
            while not futures.wait([future], 0.02).done:
                if event.is_set():
                    future.cancel()
                    raise OutOfTime
            return future.result()

    return UntilEvent()
