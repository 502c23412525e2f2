"""Giving an episode to an agent, and trying a trial again after a fault that is nobody's."""

from collections.abc import Callable
from pathlib import Path

from runner.agents.choose import make_agent
from runner.agents.protocol import Agent
from runner.common.cancel import Cancel
from runner.common.errors import Cancelled
from runner.environment.host import Host
from runner.records import store
from runner.records.trial import TrialResult
from runner.trial.episode import BlockingEpisode, Hooks
from runner.trial.spec import TrialSpec

LONGEST_BACKOFF = 60


def run_trial(
    host: Host, spec: TrialSpec, folder: Path, hooks: Hooks | None = None, agent: Agent | None = None
) -> TrialResult:
    """Never raises: whatever goes wrong is in the result. `agent` takes the place of the spec's."""
    with BlockingEpisode(host, spec, folder, hooks) as episode:
        agent = agent or make_agent(spec.agent)
        if spec.agent_fingerprint not in ("", agent.fingerprint()):
            episode.scope.cancel.request(
                f"The agent {episode.result.agent} was edited. Undo that, then resume."
            )
            episode.scope.cancel.check()
        episode.open(agent)
        for step in episode.steps():
            outcome = agent.run(episode.begin(step, agent))
            episode.grade(episode.collect(outcome))
    return episode.result


def run_with_retries(
    attempt: Callable[[TrialResult | None], TrialResult],
    retries: int,
    cancel: Cancel,
    on_retry: Callable[[TrialResult, int], None] = lambda failed, seconds: None,
) -> TrialResult:
    """Repeat `attempt` while its error is retryable, pausing longer each time.

    Each failed try is set aside, and given to the next.
    """
    result = attempt(None)
    for retry in range(retries):
        if result.settled or not result.error:
            break
        on_retry(result, pause := min(2**retry, LONGEST_BACKOFF))
        try:
            cancel.sleep(pause)
        except Cancelled:
            break
        if result.dir:
            result.dir = store.set_aside(result.dir)
        result = attempt(result)
    return result
