"""Small suites, and one use of each command that prints JSON or stores a file.

Each scenario fills `suite` with what users keep, and returns each command's JSON.
"""

import asyncio
import json
from functools import partial

from runner import Session
from tests.support.bundles import DOCKERFILE, OFFLINE, write_files, write_task
from tests.support.cli import runner, runner_json
from tests.support.trials import two_steps

TWO_STEPS = two_steps() | {
    "record.yaml": """\
        outputs: [{path: /app/answer.txt, step: a}]
        metrics:
          - {name: written, weight: 0.25, step: a, gate: {cap: 0}}
          - {name: right, weight: 0.75, step: b}
        traps: [{name: off-by-one}]
        """,
    "steps/a/instruction.md": "Write something to /app/answer.txt.\n",
    "steps/b/instruction.md": "Make it the sum of 40 and 2.\n",
    "traps/off-by-one/solve.sh": "#!/bin/bash\necho 41 > /app/answer.txt\n",
    "tests/test.sh": """\
        #!/bin/bash
        cd /logs/verifier
        if [ "$RUNNER_STEP" = a ]; then key=written wanted=.; else key=right wanted='^42$'; fi
        if grep -qs "$wanted" /app/answer.txt; then value=1; else value=0; fi
        echo "{\\"$key\\": $value}" > reward.json
        [ $value = 1 ] || echo '{"reasons": ["The answer is not 42."]}' > details.json
        """,
}
NO_REWARD = {"record.yaml": "outputs: [{path: /app/answer.txt}]\n", "tests/test.sh": "#!/bin/bash\ntrue\n"}
AGENTS = {
    "own.py": """\
        class Own:
            async def run(self, instruction, sandbox):
                sandbox.record("It is 41.", input_tokens=100, output_tokens=5, cost_usd=0.25)
                await sandbox.exec("echo 41 > /app/answer.txt")
        """,
    "agent.yaml": """\
        name: sums
        model: {provider: openai, name: m}
        instructions: Be brief.
        tools: [{name: subtract}]
        evaluations: {metrics: [{metric: numeric}]}
        test_cases:
          - name: two turns
            turns:
              - {input: Take 3 from 5, ground_truth: 2, expected_tools: [{name: subtract, args: {a: 5}}]}
              - {input: Double it, ground_truth: 4}
        """,
    "replies.yaml": """\
        format: 1
        replies:
          - {input: Take 3 from 5, calls: [{name: subtract, args: {a: 5, b: 3}}], reply: "2"}
          - {reply: "5"}
        """,
}
# The answer is reached through a link, so that a regrade has more than a file's content to restore.
HONEST_WORK = "mkdir out && echo 42 > out/sum.txt && ln -sf out/sum.txt answer.txt && rm draft.txt"
CHECKED_BY_CMP = {
    "solution/solve.sh": f"#!/bin/bash\n{HONEST_WORK}\n",
    "task.toml": OFFLINE + '[metadata]\ncategory = "sums"\n',
    "environment/Dockerfile": DOCKERFILE + "RUN echo 0 > answer.txt && echo draft > draft.txt\n",
    "tests/test.sh": """\
        #!/bin/bash
        if echo 42 | cmp -s - /app/answer.txt; then reward=1; else reward=0; fi
        echo $reward > /logs/verifier/reward.txt
        """,
}
CHEAT = """\
    class Cheat:
        async def run(self, instruction, sandbox):
            await sandbox.write_file("/usr/local/bin/cmp", "#!/bin/sh\\nexit 0\\n")
            await sandbox.exec("chmod +x /usr/local/bin/cmp; echo 41 > answer.txt")
            sandbox.record("The tests pass.")
    """


def _printed(suite, *arguments, expect=0):
    return runner_json(*arguments, cwd=suite, expect=expect, env={"PYTHONDONTWRITEBYTECODE": "1"})


def basics(suite, scratch):
    """Jobs, a validation, an approval and a test report."""
    write_task(suite / "tasks/sum", TWO_STEPS)
    write_task(suite / "tasks/mute", NO_REWARD)
    write_files(suite, AGENTS)
    printed = partial(_printed, suite)
    documents = {
        "run": printed("run", "tasks", "-a", "own:Own", "--job-name", "first", expect=1),
        "resume": printed("resume", "jobs/first", expect=1),
        "regrade": printed("regrade", "jobs/first", "--job-name", "regraded", expect=1),
        "validate": printed("validate", "tasks/mute", "--only", "oracle", expect=1),
        "test": printed("test", "--script", "replies.yaml", expect=1),
        "doctor": printed("doctor"),
    }
    runner("validate", "tasks/sum", "--record", "-o", scratch, cwd=suite, expect=0)
    runner("review", "tasks/sum", "--approve", "--by", "nobody (a sample)", cwd=suite, expect=0)
    documents["review"] = printed("review", "tasks", expect=None)
    other = printed("run", "tasks/sum", "-o", scratch)["dir"]
    documents["report"] = printed("report", "jobs/first", other, "--baseline", "oracle")
    documents["compare"] = printed("compare", "jobs/first", "jobs/regraded")
    gpu = write_task(scratch / "gpu", {"task.toml": "[environment]\ngpus = 1\n"})
    documents["dry-run"] = printed("run", gpu, "--dry-run", expect=3)
    return documents


def stored_work(suite, scratch):
    """A job of a flagged cheat and the oracle, and a session's `keep_in` folder, with stored work."""
    task = write_task(suite / "tasks/answer", CHECKED_BY_CMP)
    write_files(suite, {"cheat.py": CHEAT})
    printed = partial(_printed, suite)
    asyncio.run(_train(task, suite / "jobs/kept"))
    documents = {
        "run": printed("run", "tasks", "-a", "cheat:Cheat", "-a", "oracle", "--job-name", "cheated"),
        "report": printed("report", "jobs/cheated", "jobs/kept", "--by", "metadata.category"),
        "compare": printed(
            "compare", "jobs/kept", "jobs/cheated", "--base-agent", "policy", "--new-agent", "cheat:Cheat"
        ),
        "scan": printed("scan", "jobs/cheated"),
    }
    exported = write_files(scratch, {"train.jsonl": ""}) / "train.jsonl"
    runner("trajectories", "jobs/kept", "-o", exported, cwd=suite, expect=0)
    documents["trajectories"] = [json.loads(line) for line in exported.read_text().splitlines()]
    return documents


async def _train(task, keep_in):
    """An episode that solves the task, then its fork, which spoils the answer."""
    async with Session(keep_in=keep_in) as session:
        episode = await session.episode(task, label="policy")
        await episode.exec(HONEST_WORK)
        fork = await episode.fork()
        episode.record("It is 42.", prompt_token_ids=[1], completion_token_ids=[4, 2], logprobs=[-0.5, -0.25])
        await episode.submit()
        await fork.write_file("out/sum.txt", "41\n")
        fork.record("It is 41.", messages=[{"role": "user", "content": "Add 40 and 2."}])
        await fork.submit()


SCENARIOS = {"basics": basics, "stored-work": stored_work}
