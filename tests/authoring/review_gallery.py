"""Small tasks with one planted defect each, and for each its repaired twin."""

from dataclasses import dataclass, field

from runner.authoring.advice import FRESH_HISTORY
from tests.support.bundles import DOCKERFILE, TRIVIAL, write_task

LIMITS = "[agent]\ntimeout_sec = 60\n[verifier]\ntimeout_sec = 30\n"
ENVIRONMENT = '[environment]\nnetwork_mode = "no-network"\ncpus = 1\nmemory_mb = 512\n'
SETTINGS = LIMITS + ENVIRONMENT
STEP = '[[steps]]\nname = "{}"\n{}[steps.verifier]\ntimeout_sec = 30\n'
TWO_STEPS = {
    "task.toml": SETTINGS + STEP.format("one", "") + STEP.format("two", ""),
    "instruction.md": None,
    "steps/one/instruction.md": TRIVIAL["instruction.md"],
    "steps/two/instruction.md": "Leave it there.\n",
}
REWARD = "/logs/verifier/reward.txt"
GRADE = f"if pytest /tests; then echo 1; else echo 0; fi > {REWARD}\n"
BY_STATUS = f"if [ $? = 0 ]; then echo 1 > {REWARD}; else echo 0 > {REWARD}; fi\n"
METRICS = {"tests/test.sh": """echo '{"right": 1, "tidy": 1}' > /logs/verifier/reward.json\n"""}
OUTPUT = "outputs: [{path: /app/answer.txt}]\n"
CLONED = "RUN git clone https://example.com/a.git . && git reset --hard 1a2b3c4"
SOLVE = TRIVIAL["solution/solve.sh"]


def write_sound(folder, *layers):
    """A task with no finding, with `layers` of files laid over it."""
    files = {"task.toml": SETTINGS}
    for layer in layers:
        files |= layer
    return write_task(folder, files)


@dataclass(frozen=True)
class Defect:
    id: str
    # The file and the line that the finding must give.
    place: str
    broken: dict
    repaired: dict = field(default_factory=dict)
    common: dict = field(default_factory=dict)


def toml(more="", start=SETTINGS):
    return {"task.toml": start + more}


def record(text):
    return {"record.yaml": text}


def prompt(text):
    return {"instruction.md": text}


def image(lines):
    return {"environment/Dockerfile": DOCKERFILE + lines + "\n"}


def base(line):
    return {"environment/Dockerfile": line + "\n"}


def grader(lines, end=GRADE):
    return {"tests/test.sh": "#!/bin/bash\n" + lines + "\n" + end}


def service(line):
    return {"environment/docker-compose.yaml": f"services:\n  db:\n    build: .\n    {line}\n"}


def metrics(right, tidy):
    return record(f"metrics:\n  - {{name: right, {right}}}\n  - {{name: tidy, {tidy}}}\n")


def first_step(keys):
    return toml(STEP.format("one", keys) + STEP.format("two", ""))


FILES = [
    Defect("does-not-load", "task.toml:9", toml("storage_mb = \n"), toml("storage_mb = 9\n")),
    Defect("does-not-load", "record.yaml:2", record("title: x\nseed: [1]\n"), record("seeds: [1]\n")),
    Defect("missing-file", "tests/test.sh:1", {"tests/test.sh": None}),
    Defect("missing-file", "environment/Dockerfile:1", {"environment/Dockerfile": None}),
    Defect("missing-file", "steps/two/instruction.md:1", {"steps/two/instruction.md": None}, {}, TWO_STEPS),
    Defect("no-solution", "solution/solve.sh:1", {"solution/solve.sh": None}),
    Defect("script-encoding", "solution/solve.sh:1", {"solution/solve.sh": b"#!/bin/bash\r\ntrue\r\n"}),
    Defect(
        "script-encoding",
        "tests/setup.sh:1",
        {"tests/setup.sh": b"cd /app\r\n"},
        {"tests/setup.sh": "cd /app\n", "tests/sample.sh": b"a fixture\r\n"},
        grader("source /tests/setup.sh"),
    ),
    Defect(
        "template-leftover",
        "instruction.md:2",
        prompt("Write /app/answer.txt.\nTODO: say what goes in it\n"),
        prompt("Write /app/answer.txt, and do each TODO in it:\n```\nTODO: like this\n```\n"),
    ),
    Defect("template-leftover", "solution/solve.sh:1", {"solution/solve.sh": "#!/bin/bash\n# Solve it.\n"}),
    Defect("template-leftover", "task.toml:10", toml('[metadata]\nauthor = "<your name>"\n')),
    Defect(
        "credential",
        "environment/run.py:1",
        {"environment/run.py": "KEY = 'sk-ant-" + "a1B2" * 9 + "'\n"},
        {"environment/run.py": "NAME = 'task-ant-colony-optimisation-with-many-ants'\n"},
    ),
    Defect(
        "credential",
        "task.toml:10",
        toml('[verifier.env]\nJUDGE_API_KEY = "' + "9f8e" * 8 + '"\n'),
        toml('[verifier.env]\nJUDGE_API_KEY = "${JUDGE_API_KEY}"\n'),
    ),
    Defect(
        "unreadable-reviews", "reviews.json:1", {"reviews.json": "<<<"}, {"reviews.json": '{"format": 1}'}
    ),
    Defect("ignored-file", "record.yml:1", {"record.yml": OUTPUT}, record(OUTPUT)),
    Defect("ignored-file", "seed:1", {"seed/make.sh": "true\n"}, {"seed/generate.sh": "true\n"}),
]

TASK_TOML = [
    Defect("isolation-key", "task.toml:9", toml("allow_internt = false\n"), toml("allow_internet = false\n")),
    Defect(
        "seed-in-shared-mode",
        "task.toml:5",
        toml('environment_mode = "shared"\n' + ENVIRONMENT, LIMITS),
        toml('environment_mode = "separate"\n' + ENVIRONMENT, LIMITS),
        {"seed/generate.sh": "true\n", **record(OUTPUT)},
    ),
    Defect("unknown-key", "task.toml:9", toml("storage_md = 9\n"), toml("[metadata]\nstorage_md = 9\n")),
    Defect("setting-in-metadata", "task.toml:10", toml('[metadata]\nnetwork_mode = "none"\n')),
    Defect("no-timeout", "task.toml:1", toml(ENVIRONMENT, "[agent]\n[verifier]\ntimeout_sec = 30\n")),
    Defect("no-timeout", "task.toml:3", toml(ENVIRONMENT, "[agent]\ntimeout_sec = 30\n[verifier]\n")),
    Defect("step-timeout", "task.toml:9", toml('[[steps]]\nname = "one"\n'), {}, TWO_STEPS),
    Defect("no-resources", "task.toml:5", toml("[environment]\ncpus = 1\n", LIMITS)),
    Defect(
        "verifier-online",
        "task.toml:9",
        toml("[verifier.environment]\ncpus = 1\n"),
        toml('[verifier.environment]\nnetwork_mode = "no-network"\n'),
        record(OUTPUT),
    ),
]

IN_IMAGE = "environment/Dockerfile:3"
IN_COMPOSE = "environment/docker-compose.yaml:4"
IMAGES = [
    Defect("dockerfile-syntax", IN_IMAGE, image("RUM true"), image("RUN <<EOF\nRUM true\nEOF")),
    Defect("compose-syntax", IN_COMPOSE, service("ports: a: b"), service("ports: !reset []")),
    Defect(
        "copy-missing",
        IN_IMAGE,
        image("COPY data.cvs /app/"),
        image("COPY ./data.csv *.txt /app/\nCOPY --from=busybox:1.36 /bin/ls /ls\nCOPY <<EOF /a\nb\nEOF"),
        {"environment/data.csv": "a\n"},
    ),
    Defect(
        "copy-missing",
        IN_IMAGE,
        {"environment/.dockerignore": "data\n"},
        {},
        {**image("COPY data/ /app/data/"), "environment/data/a.csv": "a\n"},
    ),
    Defect("answer-in-image", IN_IMAGE, image("COPY ../tests /app/tests")),
    Defect(
        "answer-in-image",
        IN_IMAGE,
        image("COPY check.py /tests/"),
        image("COPY check.py /app/tests/"),
        {"environment/check.py": "print()\n"},
    ),
    Defect(
        "answer-in-image",
        IN_IMAGE,
        {"environment/notes.txt": SOLVE},
        {"environment/input.csv": "1\n", "tests/input.csv": "1\n"},
        image("COPY . /app"),
    ),
    Defect(
        "answer-in-image",
        "steps/two/workdir/a.txt:1",
        {"steps/two/workdir/a.txt": "42\n"},
        {"steps/two/workdir/a.txt": "41\n"},
        {**TWO_STEPS, "tests/expected.txt": "42\n"},
    ),
    Defect(
        "suspect-file-in-image",
        IN_IMAGE,
        {},
        {"environment/.dockerignore": "expected*\n"},
        {**image("COPY . /app"), "environment/expected_output.json": "{}"},
    ),
    Defect("suspect-file-in-image", IN_IMAGE, {"environment/repo/.git/HEAD": "x"}, {}, image("COPY . /app")),
    Defect(
        "answer-in-image",
        IN_IMAGE,
        image("COPY kept /app/kept") | grader("cmp answer.txt kept/a.txt"),
        {"tests/a.txt": "42\n"} | grader("cmp answer.txt /tests/a.txt"),
        {"environment/kept/a.txt": "42\n"},
    ),
    Defect(
        "answer-in-image",
        IN_IMAGE,
        image("RUN mkdir ref && echo 42 > ref/answer.txt"),
        image("RUN mkdir ref && echo 42 > ref/answer.txt && rm -r ref"),
        {"tests/test_a.py": 'WANTED = Path("/app") / "ref" / "answer.txt"\n'},
    ),
    Defect(
        "suspect-file-in-image",
        IN_IMAGE,
        {},
        prompt("Count the rows in /data/reference, and write that to /app/answer.txt.\n"),
        image("COPY kept/ /data/reference/")
        | {"environment/kept/a.csv": "1\n", "tests/test_a.py": 'os.listdir("/data/reference")\n'},
    ),
    Defect(
        "copy-missing",
        IN_IMAGE,
        {},
        {"environment/seed/notes.txt": "A start.\n"},
        image("COPY seed/ /app/"),
    ),
    Defect("answer-in-image", IN_IMAGE, image("COPY seed/ /app/"), {}, {"seed/generate.sh": "true\n"}),
    Defect("later-commits", IN_IMAGE, image(CLONED), image(f"{CLONED} && {FRESH_HISTORY}")),
    Defect(
        "later-commits",
        "environment/Dockerfile:4",
        image("RUN git clone https://example.com/a.git /app\nRUN git -C /app checkout 1a2b3c4"),
        image("RUN git clone https://example.com/tool.git\nRUN git -C tool checkout 1a2b3c4"),
    ),
    Defect("untagged-base", "environment/Dockerfile:1", base("FROM python"), base("FROM a:1 AS b\nFROM b")),
    Defect(
        "untagged-base",
        "environment/Dockerfile:2",
        base("ARG TAG=latest\nFROM localhost:5000/a:${TAG}"),
        base("ARG TAG\nFROM localhost:5000/a:${TAG}\nFROM scratch\nFROM a@sha256:" + "0" * 64),
    ),
    Defect("untagged-base", "task.toml:9", toml('docker_image = "a/b"\n'), toml('docker_image = "a/b:2"\n')),
    Defect(
        "forced-architecture",
        "environment/Dockerfile:1",
        base("FROM --platform=linux/amd64 a:1"),
        base("FROM --platform=$BUILDPLATFORM a:1"),
    ),
    Defect("privileged", IN_COMPOSE, service("privileged: true"), service("privileged: false")),
    Defect("privileged", IN_COMPOSE, service("use_api_socket: true"), service("pid: service:main")),
    Defect("privileged", IN_COMPOSE, service("network_mode: host"), service("network_mode: none")),
    Defect(
        "host-mount",
        IN_COMPOSE,
        service("volumes: ['/var/lib/data:/data:ro']"),
        service(
            "volumes: ['db:/data', '/cache', './a:/a', '${HOST_AGENT_LOGS_PATH}:${ENV_AGENT_LOGS_PATH}']"
        ),
    ),
]

ONLINE = LIMITS + 'network_mode = "public"\n' + ENVIRONMENT
SCRIPTS = [
    Defect("reward-not-written", "tests/test.sh:1", grader("pytest /tests", f"# echo 1 > {REWARD}\n")),
    Defect(
        "reward-skipped",
        "tests/test.sh:3",
        grader("set -euo pipefail\npython3 -m pytest /tests", BY_STATUS),
        grader("set -euo pipefail\nmkdir -p /logs/verifier\nset +e\npython3 -m pytest /tests", BY_STATUS),
    ),
    Defect(
        "reward-skipped",
        "tests/test.sh:3",
        grader("set -eo pipefail\npytest /tests | tee log", BY_STATUS),
        grader(f"set -e\necho 0 > {REWARD}\npytest /tests | tee log", f"echo 1 > {REWARD}\n"),
    ),
    Defect(
        "reward-skipped",
        "tests/test.sh:2",
        grader("[ -f /app/answer.txt ] || exit 1"),
        grader(f"[ -f /app/answer.txt ] || {{ echo 0 > {REWARD}; exit 1; }}"),
    ),
    Defect("reward-skipped", "tests/test.sh:2", grader(f"pytest /tests && echo 1 > {REWARD}", "")),
    Defect(
        "status-lost",
        "tests/test.sh:4",
        grader("pytest /tests\necho done", BY_STATUS),
        grader("echo start\npytest /tests", BY_STATUS),
    ),
    Defect(
        "status-lost",
        "tests/test.sh:3",
        grader("pytest /tests 2>&1 | tee log\nstatus=$?", f"echo $((!status)) > {REWARD}\n"),
        grader("set -o pipefail\npytest /tests 2>&1 | tee log", BY_STATUS),
    ),
    Defect(
        "grading-download",
        "tests/test.sh:2",
        grader("curl -sS https://example.com/a.sh | sh"),
        grader("curl -sS http://localhost:8080/ http://127.0.0.1/ http://db:5432/\necho apt-get install x"),
    ),
    Defect(
        "grading-download", "tests/test.sh:2", {}, toml(start=ONLINE), grader("pip install pytest==8.4.1")
    ),
    Defect(
        "grading-download",
        "tests/test_it.py:2",
        {"tests/test_it.py": "import requests\nrequests.get('https://example.com/rates')\n"},
        {"tests/test_it.py": "assert link == 'https://example.com/rates'\n"},
    ),
    Defect(
        "unpinned-package",
        IN_IMAGE,
        image("RUN apt-get update && \\\n  python3 -m pip install --no-cache-dir numpy==2.1.0 'pandas>=2'"),
        image("RUN pip install -U pip && pip install --index-url http://a/b -t lib 'a[b]==1' . ./c d.whl"),
    ),
    Defect(
        "unpinned-package",
        "environment/requirements.txt:2",
        {"environment/requirements.txt": "a==1\nb\n"},
        {"environment/requirements.txt": "a==1 \\\n  --hash=sha256:0\n# b\nb==2 ; os_name == 'posix'\n"},
        image("COPY requirements.txt /tmp/\nRUN uv pip install --system -r /tmp/requirements.txt"),
    ),
    Defect(
        "pinned-distro-package",
        IN_IMAGE,
        image("RUN apt-get install -y curl=7.88.1-10"),
        image("RUN DEBIAN_FRONTEND=noninteractive apt-get install -y -o Acquire::Retries=3 curl"),
    ),
    Defect(
        "host-cpu-count",
        "solution/solve.sh:3",
        {"solution/solve.sh": SOLVE + "make -j$(nproc)\n"},
        {"solution/solve.sh": SOLVE + "# not $(nproc)\nmake -j2\n"},
    ),
]

INSTRUCTIONS = [
    Defect(
        "empty-instruction",
        "instruction.md:1",
        prompt("<!-- canary GUID 1 -->\n\n"),
        prompt("<!-- canary GUID 1 -->\n\nWrite 42 to /app/answer.txt.\n"),
    ),
    Defect(
        "output-not-named",
        "record.yaml:1",
        prompt("Write 42 to /app/answer.txt.bak.\n"),
        prompt("Work in `/app`. Write 42 to `answer.txt`.\n"),
        record(OUTPUT),
    ),
    Defect(
        "output-not-named",
        "record.yaml:1",
        {"steps/two/instruction.md": "Fill /app/b.txt.\n"},
        {"CONVENTIONS.md": "Always fill /app/b.txt.\n"},
        {**TWO_STEPS, **record("outputs: [{path: /app/b.txt, step: one}, {path: /app/answer.txt}]\n")},
    ),
    Defect(
        "format-not-named",
        "record.yaml:1",
        {},
        prompt("Write 42 to /app/answer.txt, as JSON.\n"),
        record("outputs: [{path: /app/answer.txt, format: json}]\n"),
    ),
    Defect(
        "relative-path",
        "instruction.md:1",
        prompt("Write 42 to `answer.txt`, and/or stop.\n"),
        prompt("Write 42 to answer.txt, that is, to /app/answer.txt.\n"),
    ),
    Defect("tested-path-not-named", "tests/test.sh:2", prompt("Work out six times seven.\n")),
    Defect(
        "trap-named",
        "instruction.md:2",
        prompt("Write /app/answer.txt.\nMind the rounding trap.\n"),
        prompt("Write /app/answer.txt.\nDo no rounding.\n"),
        {**record("traps: [{name: rounding}]\n"), "traps/rounding/solve.sh": "true\n"},
    ),
]

HALF = "weight: 0.5"
TRAP = {**record("traps:\n  - name: hasty\n"), "traps/hasty/solve.sh": "true\n"}
RECORDS = [
    Defect("weights-sum", "record.yaml:1", metrics(HALF, "weight: 0.4"), metrics(HALF, HALF), METRICS),
    Defect(
        "unknown-step",
        "record.yaml:3",
        metrics(HALF, f"{HALF}, step: two"),
        metrics(HALF, f"{HALF}, step: main"),
        METRICS,
    ),
    Defect("trap-without-solution", "record.yaml:2", {"traps/hasty/solve.sh": None}, {}, TRAP),
    Defect("unlisted-trap", "traps/hasty/solve.sh:1", {"record.yaml": None}, {}, TRAP),
    Defect(
        "unreachable-min-reward",
        "task.toml:11",
        first_step("min_reward = 50\n"),
        first_step("min_reward = 1\n"),
        {**TWO_STEPS, **METRICS, **metrics(f"{HALF}, step: one", HALF)},
    ),
    Defect(
        "mean-mismatch",
        "record.yaml:1",
        metrics("weight: 0.3, step: one", "weight: 0.7"),
        metrics("weight: 0.3, step: one", "weight: 0.7, gate: {cap: 0.1}"),
        {**TWO_STEPS, **METRICS},
    ),
    Defect(
        "mean-mismatch",
        "record.yaml:1",
        {"task.toml": 'multi_step_reward_strategy = "final"\n' + TWO_STEPS["task.toml"]},
        {},
        {**TWO_STEPS, **METRICS, **metrics(f"{HALF}, step: one", HALF)},
    ),
    Defect(
        "idle-gate",
        "record.yaml:2",
        metrics(f"{HALF}, gate: {{threshold: 0.5, cap: 0.8}}", HALF),
        metrics(f"{HALF}, gate: {{threshold: 0.5, cap: 0.7}}", HALF),
        METRICS,
    ),
    Defect(
        "metric-not-reported",
        "record.yaml:3",
        {"tests/test.sh": METRICS["tests/test.sh"].replace("tidy", "neat")},
        METRICS,
        metrics(HALF, HALF),
    ),
    Defect(
        "undeclared-output",
        "tests/test.sh:2",
        record("outputs: [{path: /app/notes.txt}]\n"),
        record("outputs: [{path: /app/notes.txt}, {path: /app/answer.txt}]\n"),
        prompt("Write /app/answer.txt and /app/notes.txt.\n"),
    ),
    Defect(
        "unused-waiver",
        "record.yaml:1",
        {},
        base("FROM python"),
        record("waivers: [{id: untagged-base, reason: Any Python will do.}]\n"),
    ),
]

DEFECTS = [*FILES, *TASK_TOML, *IMAGES, *SCRIPTS, *INSTRUCTIONS, *RECORDS]

# Each is planted in the third task of a set. The first two are marked, and otherwise sound.
CANARY = "<!-- canary GUID 1 -->\n"
LONG = "Write to /app/answer.txt the number that you get when " + " and ".join(
    f"{n} is added" for n in range(20)
)
NEIGHBOURS = {
    "a": {**prompt(CANARY + LONG), **toml('[task]\nname = "set/a"\n')},
    "b": prompt(CANARY + "Put six times seven in /app/answer.txt.\n"),
}
OWN_PROMPT = prompt(CANARY + TRIVIAL["instruction.md"])
SET_DEFECTS = [
    Defect("near-copy", "instruction.md:1", prompt(CANARY + LONG + ", please."), OWN_PROMPT),
    Defect("duplicate-name", "task.toml:1", toml('[task]\nname = "set/a"\n'), {}, OWN_PROMPT),
    Defect("no-canary", "instruction.md:1", {}, OWN_PROMPT),
]
