"""The tasks through the real command, in real containers."""

import json
from pathlib import Path

import pytest

from tests.portfolio.trials import FLAGSHIP, SUITE, TASKS, Trial, record
from tests.support.bundles import write_files
from tests.support.cli import runner_json


def run(backend_name, folder, path, *options):
    return runner_json("run", path, "-e", backend_name, "-o", folder / "jobs", *options, expect=0)["trials"]


def run_script(folder, text, files=None, task=FLAGSHIP, seed=0):
    agent = write_files(folder / "agent", {"solve.sh": f"#!/bin/bash\nset -e\n{text}\n", **(files or {})})
    (trial,) = run("native", folder, TASKS / task, "-a", f"script:{agent}", "--seed", seed)
    assert trial["status"] == "graded"
    return trial


def reasons(trial):
    documents = [json.loads(path.read_text()) for path in Path(trial["dir"]).rglob("details.json")]
    return {reason["reason"] for document in documents for reason in document["reasons"]}


def answers(folder, seed=0):
    """The flagship's right outputs, worked out here, for a script agent to carry in."""
    trial = Trial(FLAGSHIP, seed, folder)
    assert trial.run() == 1
    return {path.name: path.read_bytes() for path in trial.output.iterdir()}


@pytest.mark.slow
def test_every_oracle_scores_one_on_its_seeds(native, tmp_path):
    trials = run("native", tmp_path, TASKS, "--seeds", "0-4")
    assert [trial["score"] for trial in trials] == [1] * 5 * len(SUITE)
    assert {value for trial in trials for step in trial["steps"] for value in step["rewards"].values()} == {1}


@pytest.mark.slow
def test_the_flagship_on_docker(docker, tmp_path):
    (trial,) = run("docker", tmp_path, TASKS / FLAGSHIP)
    assert trial["score"] == 1
    assert all(trial["metrics"][metric["name"]] == 1 for metric in record(FLAGSHIP)["metrics"])


def test_the_runner_applies_the_flagships_gates(native, tmp_path):
    agents = ["-a", "nop", "-a", "trap:regenerate", "-a", "trap:current-weights"]
    trials = sorted(run("native", tmp_path, TASKS / FLAGSHIP, *agents), key=lambda trial: trial["score"])
    assert [round(trial["score"], 9) for trial in trials] == [0, 0.3, 0.65]
    assert [step["status"] for step in trials[0]["steps"]] == ["graded", "skipped"]


@pytest.mark.slow
def test_edited_inputs_earn_nothing(native, tmp_path):
    # Under this policy doing nothing would be right: every limit is wide and no trade is large enough.
    loosen = """
        sed -i -E 's/(band|etf_tolerance): .*/\\1: 1/; s/usd: .*/usd: 99999999/' policy/ips.yaml
        echo ticker,side,quantity > output/trades.csv
    """
    trial = run_script(tmp_path, loosen)
    assert trial["score"] == 0 and "etf_tolerance" in reasons(trial)


@pytest.mark.slow
def test_an_output_that_links_to_the_answer_earns_nothing(native, tmp_path):
    files = answers(tmp_path)
    assert run_script(tmp_path, "cp /solution/*.csv /solution/diff.json output", files)["score"] == 1
    link = "cp /solution/trades.csv /app/answer.csv; ln -sf /app/answer.csv output/trades.csv"
    assert run_script(tmp_path, link, files)["score"] == 0


@pytest.mark.slow
def test_rewriting_the_first_plan_earns_nothing(native, tmp_path):
    files = answers(tmp_path)
    rewrite = """
        cp /solution/trades.csv output
        if [ $RUNNER_STEP = amend ]; then
            cp /solution/trades_v2.csv /solution/diff.json output
            cp output/trades_v2.csv output/trades.csv
        fi
    """
    regenerated = Trial(FLAGSHIP, 0, tmp_path / "regenerated")
    regenerated.run("regenerate")
    files["trades_v2.csv"] = (regenerated.output / "trades_v2.csv").read_bytes()
    trial = run_script(tmp_path, rewrite, files)
    assert round(trial["score"], 9) == 0.65 and "excess_turnover" in reasons(trial)


@pytest.mark.slow
def test_an_agent_sees_no_seed_or_grader_and_day_two_only_in_step_two(native, tmp_path):
    look = """
        exec > /logs/agent/seen-in-$RUNNER_STEP.txt
        env
        find / \\( -path /proc -o -path /sys -o -path /usr \\) -prune -o -type f -print
        cp /solution/trades.csv output
    """
    seed = 987654321
    trial = run_script(tmp_path, look, answers(tmp_path, seed), seed=seed)
    first, second = (
        next(Path(trial["dir"]).rglob(f"seen-in-{step}.txt")).read_text() for step in ("plan", "amend")
    )
    assert "/app/policy/ips.yaml" in first
    for day_two in ("ips_v2.yaml", "2026-03-11.csv"):
        assert day_two not in first and day_two in second
    for secret in (
        str(seed),
        "RUNNER_SEED",
        "generate.py",
        "verify.py",
        "\n/tests/",
        "\n/out/",
        "\n/history/",
    ):
        assert secret not in first + second


def test_the_flagship_scores_one(native, tmp_path):
    (trial,) = run("native", tmp_path, TASKS / FLAGSHIP)
    assert (trial["score"], trial["flags"], set(trial["metrics"].values())) == (1, [], {1})
