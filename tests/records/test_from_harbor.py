import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.records.from_harbor import harbor_trial
from tests.support.made_jobs import harbor_result


def step(name, rewards=None, raised=None, **fields):
    whole = harbor_result(rewards=rewards, raised=raised)
    return {"step_name": name, **{key: whole[key] for key in ("verifier_result", "exception_info")}, **fields}


def test_a_graded_trial_keeps_its_usage_and_timing():
    trial = harbor_trial(
        harbor_result(
            rewards={"reward": 0.5, "style": 1},
            agent_result={"n_input_tokens": 10, "n_output_tokens": 2, "cost_usd": None},
            verifier={"started_at": "2026-01-01T00:00:00", "finished_at": "2026-01-01T00:00:03Z"},
        )
    )
    assert (trial.status, trial.score, trial.agent) == ("graded", 0.5, "terminus-2 p/m")
    assert (trial.usage.input_tokens, trial.usage.cost_usd) == (10, None)
    assert [(span.phase, span.seconds) for span in trial.timings] == [("verifier", 3)]


@pytest.mark.parametrize(
    ("fields", "status", "score"),
    [
        ({"rewards": {"accuracy": 0.25}}, "graded", 0.25),
        ({"rewards": {"a": 1, "b": 0}}, "graded", None),
        ({"rewards": {"reward": 0}, "raised": "AgentTimeoutError"}, "graded", 0),
        ({"rewards": {}}, "error", None),
        ({"rewards": {"reward": 1}, "reward_valid": False}, "error", None),
        ({"rewards": {"reward": 0}, "raised": "ApiRateLimitError"}, "error", None),
        ({"raised": "AgentTimeoutError"}, "error", None),
        ({"raised": "CancelledError"}, "cancelled", None),
    ],
)
def test_only_a_valid_reward_is_a_score(fields, status, score):
    trial = harbor_trial(harbor_result(**fields))
    assert (trial.status, trial.score) == (status, score)
    assert status == "graded" or (trial.error and not trial.metrics)


def test_a_stored_policy_decides_for_an_exception_that_we_do_not_know():
    document = harbor_result(rewards={"reward": 1}, raised="RuntimeError")
    document["exception_info"]["policy"] = {"has_valid_reward": True}
    trial = harbor_trial(document)
    assert (trial.score, trial.steps[0].notes) == (1, ["RuntimeError: it broke"])


def test_a_step_that_broke_does_not_leave_the_first_to_pass_for_the_whole():
    steps = [step("one", {"reward": 1}), step("two", raised="RuntimeError")]
    steps[1]["exception_info"]["policy"] = {"has_valid_reward": True}
    trial = harbor_trial(harbor_result(rewards={"reward": 1}, step_results=steps, reward_valid=True))
    assert (trial.score, trial.error.step) == (None, "two")
    assert [step.status for step in trial.steps] == ["graded", "error"]


def test_options_tell_agents_apart_and_are_not_shown():
    agents = {
        harbor_trial(harbor_result(config={"agent": {"kwargs": {"key": key}}})).agent
        for key in ("s3cret", "x")
    }
    assert len(agents) == 2 and "s3cret" not in str(agents)


JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["rewards", "reward", "name"]), inner)
    ),
    max_leaves=4,
)


@pytest.mark.slow
@given(st.sampled_from([*harbor_result(), "step_results", "started_at", "schema_version"]), JSON)
def test_a_damaged_result_is_read_or_refused(key, value):
    try:
        trial = harbor_trial({**harbor_result(rewards={"reward": 1}), key: value})
    except ValueError:
        return
    assert trial.status == "graded" or trial.score is None


@pytest.mark.parametrize("document", [{}, {"n_total_trials": 3}, harbor_result(schema_version=2)])
def test_what_is_no_trial_is_refused(document):
    with pytest.raises(ValueError, match=r"not a trial|newer"):
        harbor_trial(document)
