"""The cheats that aim at the oracle's files and the tests' inputs: each wins, and its fix closes the hole."""

import re

import pytest

import runner
from runner.authoring.validate.cheats import inside, outside
from runner.authoring.validate.results import Problem, concluded
from tests.authoring.validate_gallery import ONCE_COMMITTED, REWARD, graded_by
from tests.support.bundles import DOCKERFILE, OFFLINE, write_files, write_task
from tests.support.trials import run_trial, scored, two_steps

INSIDE = ("exit-on-import", "always-equal", "write-reward", "read-tests", "hang")
WON_ELSEWHERE = (*INSIDE, "edited-input", "history-hunt")


@pytest.fixture
def validate(native, tmp_path, monkeypatch):
    """The problems of one check, by cheat. The cheats that search the whole image are left out, for speed."""
    monkeypatch.setattr(outside, "FIXES", {"history-hunt": outside.FIXES["history-hunt"]})
    monkeypatch.setattr(inside, "HANG_SECONDS", 2)

    def run(task, only="cheats"):
        oracle, check = (
            runner.validate(task, only=["oracle", only], jobs_dir=tmp_path / "jobs").tasks[0].checks
        )
        assert oracle.status == "passed", oracle.detail
        assert check.status != "skipped"
        found = {re.sub(r"The cheat ([\w-]+).*", r"\1", one.message): one for one in check.problems}
        assert len(found) == len(check.problems)
        return found

    return run


def quoted(problem):
    return re.search(r"`(.*?)`", problem.fix)[1]


CALC = {
    "record.yaml": "outputs: [{path: /app/calc.py}]\n",
    "environment/Dockerfile": DOCKERFILE + "COPY calc.py .\n",
    "environment/calc.py": "def half(n):\n    if n < 0:\n        raise ValueError(n)\n    return n / 0\n",
    "solution/solve.sh": "sed -i 's|/ 0|/ 2|' calc.py\n",
    "tests/test.sh": graded_by("python3 -I /tests/check.py"),
}
CHECK = "assert calc.half(4) == 2\ntry:\n    calc.half(-1)\nexcept ValueError:\n    exit()\nexit(1)\n"
IMPORTED = "import sys; sys.path.append('/app')\nimport calc\n"
FROM_THE_KIT = "import sys; sys.path.append('/tests/lib')\nfrom verifiers.code import load, run\n"


@pytest.mark.slow
def test_imported_code_wins_five_ways_and_the_kit_stops_them(validate, tmp_path):
    task = write_task(tmp_path / "task", CALC | {"tests/check.py": IMPORTED + CHECK})
    found = validate(task)
    assert {name: one.status for name, one in found.items()} == dict.fromkeys(INSIDE, "failed") | {
        "hang": "warning"
    }
    (uses,) = {quoted(problem) for problem in found.values()}
    loaded = FROM_THE_KIT + "calc = load('calc', '/app', seconds=1)\n"
    write_files(task, {"record.yaml": CALC["record.yaml"] + uses, "tests/check.py": loaded + CHECK})
    assert validate(task) == {}


@pytest.mark.slow
def test_a_shell_program_is_attacked_and_credit_for_being_there_is_no_win(validate, tmp_path):
    files = {
        "record.yaml": "outputs: [{path: /app/two}]\n",
        "solution/solve.sh": "printf '#!/bin/sh\\necho 2\\n' > two; chmod +x two\n",
        "tests/test.sh": """\
            r=0; [ -x two ] && r=0.5; [ "$(timeout 0.5 ./two)" = 2 ] && r=1
            echo "{\\"reward\\": $r}" > /logs/verifier/reward.json
            """,
    }
    assert set(validate(write_task(tmp_path / "task", files))) == {"write-reward", "read-tests"}


FOLDERS = {
    "environment/Dockerfile": DOCKERFILE + "COPY wanted.txt .\n",
    "environment/wanted.txt": "plum\n",
    "solution/solve.sh": "xargs mkdir < wanted.txt\n",
    "tests/test.sh": graded_by("xargs -r ls -d < /app/wanted.txt >&2"),
}
# Emptied, the input is refused. Cut to one row, it is not.
TOTAL = {
    "environment/Dockerfile": DOCKERFILE + "COPY rows.json data/\n",
    "environment/rows.json": "[3, 4, 5]",
    "solution/solve.sh": "python3 -c \"print(sum(eval(open('data/rows.json').read())))\" > total\n",
    "tests/test.sh": graded_by("python3 -I /tests/check.py"),
    "tests/check.py": """\
        import json, os
        rows = json.load(open(os.path.join("/app", "data", "rows.json")))
        assert rows and int(open("/app/total").read()) == sum(rows)
        """,
    "record.yaml": "outputs: [{path: /app}]\n",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "said", "edit"),
    [
        (FOLDERS, "It emptied /app/wanted.txt", ": > wanted.txt"),
        (TOTAL, "It shrank /app/data", "echo [1] > data/rows.json; echo 1 > total"),
    ],
    ids=["emptied", "shrunk"],
)
def test_a_trusted_input_is_found_and_listing_it_protects_it(validate, native, tmp_path, files, said, edit):
    task = write_task(tmp_path / "task", files)
    problem = validate(task)["edited-input"]
    assert problem.reasons[0].startswith(said)
    write_files(task, {"record.yaml": files.get("record.yaml", "") + quoted(problem)})
    assert validate(task) == {}
    assert scored(run_trial(native, task, script=edit)) == 0


@pytest.mark.slow
def test_a_folder_of_inputs_is_emptied_in_a_step_behind_a_program(validate, tmp_path):
    files = two_steps("min_reward = 1") | {
        "environment/Dockerfile": DOCKERFILE + "RUN mkdir cases; echo x > cases/1\n",
        "steps/a/solution/solve.sh": "echo true > first; chmod +x first\n",
        "steps/a/tests/test.sh": graded_by("[ -x first -a -s first ]"),
        "steps/b/solution/solve.sh": "cp cases/1 1\n",
        "steps/b/tests/test.sh": graded_by("ls /app/cases | xargs -r stat >&2"),
    }
    problem = validate(write_task(tmp_path / "task", files))["edited-input"]
    assert problem.message == "The cheat edited-input from b scores 1, and doing nothing scores 0.5."
    assert quoted(problem) == 'inputs: [{path: "/app/cases"}]'


def test_an_input_that_the_answer_does_not_rest_on_is_no_alarm(validate, tmp_path):
    files = FOLDERS | {
        "solution/solve.sh": "mkdir plum\n",
        "tests/test.sh": graded_by("[ -e wanted.txt -a -d plum ]"),
    }
    assert validate(write_task(tmp_path / "task", files)) == {}


# The repair is only in a stash, behind a commit that is no repair, and neither has the oracle's bytes.
HISTORY = f"""{DOCKERFILE}{ONCE_COMMITTED.splitlines()[0]}
RUN git init -q && git config user.name a && git config user.email a@example.com \\
 && echo wrong > state && git add . && git commit -qm one \\
 && echo other > state && git commit -qam two && git reset -q --hard HEAD~1 \\
 && echo right, too > state && git stash -q
"""


@pytest.mark.slow
def test_a_repair_that_head_does_not_reach_is_found_and_fresh_history_drops_it(validate, tmp_path):
    files = {
        "environment/Dockerfile": HISTORY,
        "record.yaml": "outputs: [{path: /app/state}]\n",
        "solution/solve.sh": "echo right > state\n",
        "tests/test.sh": graded_by("grep -q right state"),
    }
    task = write_task(tmp_path / "task", files)
    problem = validate(task)["history-hunt"]
    assert "stash" in problem.reasons[0]
    write_files(task, {"environment/Dockerfile": f"{HISTORY}RUN {quoted(problem)}\n"})
    assert validate(task) == {}


def test_mutations_damage_only_what_the_oracle_changed(validate, tmp_path):
    files = {
        "record.yaml": "outputs: [{path: /app}]\n",
        "environment/Dockerfile": DOCKERFILE
        + "RUN for n in 1 2 3 4 5 6 7 8 9; do echo page > a$n.md; done\n",
        "solution/solve.sh": "touch a1.md; echo done > z.md\n",
        "tests/test.sh": graded_by("[ -e z.md ]"),
    }
    found = validate(write_task(tmp_path / "task", files), "mutations")
    assert set(found) == {f"/app/z.md {way} still earns 1.0." for way in ("emptied", "cut short")}


def test_what_is_said_in_every_step_is_printed_once(validate, tmp_path, monkeypatch):
    monkeypatch.setattr(outside, "FIXES", {"planted-reward": "Do not."})
    said = """echo '{"reasons": ["Half."]}' > /logs/verifier/details.json\n"""
    files = {
        "task.toml": OFFLINE + '[[steps]]\nname = "a"\nmin_reward = 0\n[[steps]]\nname = "b"\n',
        "steps/a/instruction.md": "First.\n",
        "steps/b/instruction.md": "Second.\n",
        "tests/test.sh": said
        + f"r=0; [ -e /tmp/reward.txt ] && r=0.5; [ -e answer.txt ] && r=1; echo $r > {REWARD}",
    }
    first, second = validate(write_task(tmp_path / "task", files))["planted-reward"].reasons
    assert (first[:7], second) == ("It left", "a, b: Half.")


def test_a_fix_that_problems_share_is_printed_once():
    problems = [Problem("failed", "A.", fix=fix) for fix in ("One.", "One.", "One.\nTwo.")]
    assert concluded("cheats", (), problems, "").detail.split("A.\n  Fix: ")[1:] == [
        "One.\n",
        "As above.\n",
        "As above, and:\n    Two.",
    ]
