"""What lets the loop finish a long task: going on, compacting, and the image's own environment."""

import json

import pytest

from runner.agents import compaction
from runner.agents.loop import AFTER_CUT, AFTER_CUT_CALL, AFTER_EMPTY
from runner.models.prices import context_tokens
from tests.support.bundles import DOCKERFILE, OFFLINE, write_task
from tests.support.model_server import Fail, Hang, Say, in_order
from tests.support.model_trials import bash, run_model, trajectory_of
from tests.support.trials import check, failed, scored, two_steps

SOLVE = bash("echo 42 > answer.txt")
FULL = Fail(400, "This model's maximum context length is 4096 tokens.")


@pytest.fixture
def attempt(native, tmp_path):
    return lambda script, files=None, **spec: run_model(
        native, write_task(tmp_path / "task", files), script, **spec
    )


@pytest.mark.parametrize("compact", [False, True])
def test_a_context_that_is_full_at_the_first_request_is_an_error(attempt, compact):
    trial, requests = attempt(in_order(FULL), compact=compact)
    assert FULL.message in failed(trial) and len(requests) == 1


@pytest.mark.parametrize(
    ("then", "stop"), [(FULL, "context"), (Fail(400, "It was filtered.", "content_filter"), "refusal")]
)
def test_a_later_rejection_is_graded_and_keeps_the_servers_words(attempt, then, stop):
    trial, _ = attempt(in_order(SOLVE, then))
    assert (scored(trial), trial.steps[0].stop) == (1, stop) and then.message in trial.steps[0].notes[0]


@pytest.mark.slow
def test_silence_for_most_of_a_step_is_an_error(attempt):
    trial, _ = attempt(in_order(SOLVE, Hang()), {"task.toml": OFFLINE + "[agent]\ntimeout_sec = 4"})
    assert "silent" in failed(trial) and trial.error.kind == "ProviderDown"


def test_an_empty_or_cut_reply_is_asked_to_go_on(attempt):
    cut_call = Say(calls=[("bash", {"command": "touch never"})], stop="length")
    replies = in_order("", cut_call, "<think>hm</think>", SOLVE, Say("It is 4", stop="length"), "2.")
    tests = check('[ ! -e never ] && [ "$(cat /logs/agent/reply.txt)" = "It is 42." ]')
    trial, requests = attempt(replies, {"tests/test.sh": tests})
    assert requests[-1].inputs[1:] == [AFTER_EMPTY, AFTER_CUT_CALL, AFTER_EMPTY, AFTER_CUT]
    assert (scored(trial), trial.steps[0].stop, len(trial.steps[0].notes)) == (1, "finished", 2)


@pytest.mark.parametrize(
    ("reply", "spec", "asked", "stop"),
    [
        (Say(""), {}, 4, "finished"),
        (Say("And", stop="length"), {}, 4, "token_limit"),
        (Say(""), {"max_turns": 2}, 2, "finished"),
        (Say(""), {"max_trial_cost": 1, "price": (1e6, 0)}, 1, "budget"),
    ],
)
def test_asking_to_go_on_is_bounded(attempt, reply, spec, asked, stop):
    trial, requests = attempt(in_order(reply), **spec)
    assert (scored(trial), len(requests), trial.steps[0].stop) == (0, asked, stop)
    assert stop == "budget" or "to go on" in trial.steps[0].notes[0]


def test_compacting_lets_a_conversation_outlive_the_context(attempt):
    work = iter(
        [*(bash(f"seq {1000 * turn} {1001 * turn + 400}") for turn in range(1, 9)), bash("seq 9000"), SOLVE]
    )

    def model(asked):
        if len(json.dumps(asked.body)) > 9000:
            return FULL
        return next(work, "Done.") if asked.tools else "I have been counting."

    trial, requests = attempt(model, compact=True)
    steps = trajectory_of(trial)["steps"]
    marks = [step for step in steps if "context_management" in step.get("extra", {})]
    assert (scored(trial), trial.steps[0].stop) == (1, "finished") and len(marks) > 1
    assert trial.steps[0].notes == [f"The conversation was compacted {len(marks)} times."]
    (seen,) = requests[-1].inputs
    assert seen == marks[-1]["observation"]["results"][0]["content"]
    assert seen.count("Write 42 to") == 1 and "I have been counting." in seen
    assert trial.steps[0].usage.output_tokens == 5 * (11 + len(marks))


def test_a_listed_context_is_compacted_before_it_is_full(attempt):
    nearly = Say(calls=SOLVE.calls, input_tokens=int(0.81 * context_tokens("openai", "gpt-4o")))
    trial, requests = attempt(in_order(bash("true"), nearly, "Summary.", "Done."), compact=True)
    assert [asked.system == compaction.INSTRUCTIONS for asked in requests] == [False, False, True, False]
    assert (trial.dir / "agent/reply.txt").read_text() == "Done."


@pytest.mark.parametrize("summary", [FULL, "Summary."])
def test_a_context_that_compacting_cannot_help_is_graded(attempt, summary):
    first = iter([SOLVE])
    trial, requests = attempt(lambda asked: next(first, FULL) if asked.tools else summary, compact=True)
    assert (scored(trial), trial.steps[0].stop) == (1, "context") and len(requests) <= 4
    assert (trial.dir / "agent/reply.txt").read_text() == ""


def with_bashrc(text):
    return {"environment/Dockerfile": f"{DOCKERFILE}COPY bashrc /root/.bashrc\n", "environment/bashrc": text}


def test_commands_have_the_variables_that_bashrc_sets(backend, tmp_path):
    bashrc = """[ -z "$PS1" ] && return\necho Welcome; cd /tmp\nexport PATH=/opt/bin WORDS='a=b\n c'"""
    read = Say(calls=[("read_file", {"path": "seen"})])
    script = in_order(bash('echo "$PATH $WORDS $PWD" > seen'), read, "Done.")
    _, requests = run_model(backend, write_task(tmp_path / "task", with_bashrc(bashrc)), script)
    assert requests[-1].results == ["[no output]", "/opt/bin a=b\n c /app\n"]


def test_a_bashrc_that_the_agent_breaks_costs_a_note(attempt):
    trial, _ = attempt(in_order(bash("echo exit > ~/.bashrc"), "Done.", SOLVE, "Done."), two_steps())
    first, second = trial.steps
    assert (first.notes, second.reward) == ([], 1) and ".bashrc" in second.notes[0]


@pytest.mark.parametrize("mode", ["shared", "snapshot", "separate"])
def test_every_kind_of_verifier_finds_the_final_reply(backend, tmp_path, mode):
    task = write_task(
        tmp_path / "task", {"tests/test.sh": check('[ "$(cat /logs/agent/reply.txt)" = "It is é." ]')}
    )
    script = in_order(bash("echo forged > /logs/agent/reply.txt"), "It is é.")
    assert scored(run_model(backend, task, script, verifier_mode=mode)[0]) == 1
