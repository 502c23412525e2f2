from contextlib import contextmanager

import pytest

from runner.trial.advice import advising


@contextmanager
def raises_advised(kind, match):
    """`pytest.raises`, matched against the message as a user reads it."""
    with pytest.raises(kind, match=match) as caught, advising():
        yield caught
