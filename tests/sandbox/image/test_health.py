"""The schedule of health probes, on a clock that only the test moves."""

import pytest

from runner.bundle.dockerfile_health import nanoseconds
from runner.sandbox.image import health
from runner.sandbox.protocol import Exit, HealthProbe


class Service:
    def __init__(self, up_at, probe_takes=0):
        self.now, self.up_at, self.probe_takes = 0, up_at, probe_takes

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def run(self, command):
        code = int(self.now < self.up_at)
        self.sleep(min(self.probe_takes, command.timeout))
        return Exit(code, timed_out=self.probe_takes > command.timeout)


@pytest.mark.parametrize(
    ("service", "settings", "limit", "passes", "ends"),
    [
        (Service(0), {}, 600, True, 0),
        (Service(0.3), {}, 600, True, 0.35),
        # Docker's third and last probe is at 90 s.
        (Service(90), {}, 600, True, 90),
        (Service(91), {}, 600, False, 90),
        (Service(999), {"interval": 1, "retries": 2, "start_period": 10}, 600, False, 12),
        (Service(999), {"interval": 3600}, 60, False, 60),
        (Service(0, probe_takes=9), {"interval": 1, "timeout": 2, "retries": 1}, 600, False, 4),
    ],
)
def test_a_service_has_as_long_as_docker_gives_it(monkeypatch, service, settings, limit, passes, ends):
    monkeypatch.setattr(health, "time", service)
    failure = health.await_healthy(HealthProbe(("probe",), **settings), service.run, service.sleep, limit)
    assert (failure is None, service.now) == (passes, pytest.approx(ends))


@pytest.mark.parametrize(("text", "seconds"), [("0", 0), ("1h2m3.5s", 3723.5), (".5s", 0.5), ("250ms", 0.25)])
def test_durations(text, seconds):
    assert nanoseconds(text) == seconds * 1e9
