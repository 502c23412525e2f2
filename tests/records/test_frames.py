from runner.records.frames import trials_frame
from tests.support.made_jobs import made_trial

PUBLIC = (
    "task seed attempt agent model status score stop error_kind error_phase error tampered input_tokens "
    "cached_tokens output_tokens cost_usd started_at seconds backend digest identity dir "
    "score_as_graded flags flag_details replaced_images"
)


def test_the_columns_are_there_even_with_no_trials():
    assert " ".join(trials_frame([]).columns) == PUBLIC


def test_an_error_is_missing_not_zero_and_a_metric_hides_no_column():
    frame = trials_frame([made_trial(score=0.5, metrics={"score": 0.1}, seed=3), made_trial(score=None)])
    assert (frame.score.mean(), frame["metric.score"].mean(), frame.seed[0]) == (0.5, 0.1, 3)
    assert frame.error_kind[1] == "VerifierTimeoutError"
    assert frame.cost_usd.isna().all()


def test_a_seed_of_any_size_is_kept_exactly():
    seeds = [2**70 + 1, 2**63 + 1, 2**60 + 1]
    assert [trials_frame([made_trial(seed=seed), made_trial()]).seed[0] for seed in seeds] == seeds
