"""A Dockerfile's HEALTHCHECK holds back the agent, and the tests of a separate verifier."""

from tests.support.bundles import DOCKERFILE, write_task
from tests.support.trials import check, failed, run_trial, scored

SERVICE = (
    """ENTRYPOINT ["sh", "-c", "sleep 0.4; test -e /app/broken || touch /tmp/up; exec \\"$@\\"", "sh"]\n"""
)


def task(folder, healthcheck):
    files = {
        "task.toml": 'artifacts = ["/app"]\n[environment]\nnetwork_mode = "no-network"\n',
        "environment/Dockerfile": f"{DOCKERFILE}{SERVICE}HEALTHCHECK {healthcheck}\n",
        "solution/solve.sh": "cp /tmp/up /app/seen",
        "tests/test.sh": check("test -e /app/seen && test -e /tmp/up"),
    }
    return write_task(folder / "task", files)


def test_the_agent_and_the_tests_start_once_it_passes(backend, tmp_path):
    assert scored(run_trial(backend, task(tmp_path, "CMD test -e /tmp/up"), verifier_mode="separate")) == 1


def test_one_that_never_passes_is_an_error(backend, tmp_path):
    result = run_trial(backend, task(tmp_path, "--interval=50ms --retries=2 CMD echo no database; exit 3"))
    assert "HEALTHCHECK" in failed(result)
    assert "exited with 3" in failed(result)
    assert "no database" in failed(result)
    assert (result.error.kind, result.error.retryable) == ("HealthcheckError", False)


def test_an_agent_that_breaks_it_for_the_verifier_gets_a_zero(native, tmp_path):
    bundle = task(tmp_path, "--interval=50ms CMD test ! -e /app/broken")
    assert scored(run_trial(native, bundle, script="touch /app/broken", verifier_mode="separate")) == 0
