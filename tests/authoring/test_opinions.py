import pytest

from tests.support.bundles import write_task
from tests.support.cli import runner, runner_json
from tests.support.model_server import ModelServer, Say

pytestmark = pytest.mark.slow


def reviewer(asked):
    answers = [
        {"id": "outcomes", "answer": "no", "reason": "<b>wording</b>"},
        {"id": "approve", "answer": "yes"},
    ]
    return Say("I approve.") if asked.results else Say(calls=[("answer", one) for one in answers])


def test_a_models_answers_are_labelled_and_change_nothing(tmp_path):
    task = write_task(tmp_path / "task")
    with ModelServer(reviewer) as server:
        command = ["review", task, "--model", "openai/judge"]
        (judged,) = runner_json(*command, env=server.env())["tasks"]
        text, page = (runner(*command, *more, env=server.env()).stdout for more in ([], ["--markdown"]))
    assert "echo 42" in server.requests[0].inputs[0]
    answers = {one["id"]: one["answer"] for one in judged["model_opinions"]}
    assert answers.pop("outcomes") == "no" and set(answers.values()) == {"unsure"}
    assert {**judged, "model_opinions": []} == runner_json("review", task)["tasks"][0]
    assert "not an approval" in text and "not an approval" in page and "<b>" not in page
    assert not (task / "reviews.json").exists()
