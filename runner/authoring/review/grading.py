"""Checks on the verifier's scripts."""

import re
from collections.abc import Callable, Iterator

from runner.authoring.review.findings import Finding
from runner.authoring.review.packages import is_distro_install, package_names, pip_arguments, values_of
from runner.authoring.review.subject import Subject, TextFile, line_at
from runner.bundle.task import Step
from runner.common.shell_syntax import ShellCommand

_REWARD = re.compile(r"reward\.(?:txt|json)|rewardkit")
_URL = re.compile(r"(?:https?|ftp|git|ssh)://(?!127\.|0\.0\.0\.0)[\w-]+(?:\.[\w-]+)+")
_FETCH_IN_CODE = re.compile(
    rf"""(?:urlopen|urlretrieve|fetch|(?:requests|httpx)\.(?:get|post))\(\s*f?["']({_URL.pattern})"""
)
_FETCHERS = {
    **dict.fromkeys(("apt-get", "apt", "apk"), ("update",)),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), ("install", "i", "ci", "add")),
    **dict.fromkeys(("conda", "mamba", "micromamba", "gem", "bundle", "cargo"), ("install",)),
    "go": ("get", "install"),
    "uv": ("sync", "--with"),
}
# Programs whose exit status is the verdict on the agent's work.
_TEST_PROGRAMS = frozenset(
    {"pytest", "py.test", "unittest", "diff", "cmp", "grep", "test", "[", "[[", "jest", "bats"}
)
_TEST_SCRIPT = re.compile(r"(^|/)(test|check|verify|grade)(?!\w*setup)\w*\.(py|sh|js)$")
_LAUNCHERS = re.compile(r"python[\d.]*|uvx?|npx?|npm|go|cargo|make|poetry|node|bash|sh")


def graders(subject: Subject, step: Step) -> list[TextFile] | None:
    """The text files that grade a step, or None where some of the grader is out of sight."""
    verifier = step.verifier
    if (verifier.mode == "separate" and verifier.separate.holds_tests) or not _script(subject, step):
        return None
    # test.sh may hand over to a program of the image.
    return [*subject.sources_in(step.tests), *subject.libraries, *subject.image_code]


def _script(subject: Subject, step: Step) -> TextFile | None:
    return next(filter(None, (subject.source(folder / "test.sh") for folder in reversed(step.tests))), None)


def rewards(subject: Subject) -> Iterator[Finding]:
    for step in subject.task.steps:
        script, sources = _script(subject, step), graders(subject, step)
        if not script:
            continue
        if sources is not None and not any(_REWARD.search(source.code) for source in sources):
            message = "nothing in the tests writes a reward, so every trial will be an error."
            fix = (
                "Write a number to /logs/verifier/reward.txt, or a JSON object to /logs/verifier/reward.json."
            )
            yield subject.finding("reward-not-written", script.path, 1, message, fix)
        elif fault := _path_without_reward(script):
            message = f"{fault[1]}, so a wrong answer would be an error and not a 0."
            fix = (
                "Write 0 first, or branch: if CHECK; then echo 1; else echo 0; fi > /logs/verifier/reward.txt"
            )
            yield subject.finding("reward-skipped", script.path, fault[0], message, fix)


def _path_without_reward(script: TextFile) -> tuple[int, str] | None:
    """The line at which a failing test gets past the script's own writing of the reward, and how."""
    run = script.commands
    is_reward = _reward_matcher(script)
    writers = [index for index, each in enumerate(run) if any(map(is_reward, (*each.writes, *_teed(each))))]
    # In a function or a trap, the order of the lines is not the order of events.
    indirect = re.search(r"(?m)^[ \t]*(trap\s|function\s|[\w-]+ *\(\))", script.code)
    if not writers or indirect:
        return None
    before = run[: writers[0]]
    if fault := _stopped_by_errexit(script, before) or _early_exit(before):
        return fault
    only = run[writers[0]]
    guarded = "then" in only.keywords or (before and (before[-1].then == "&&" or "if" in before[-1].keywords))
    alone = len(_REWARD.findall(script.code)) == len(writers) == 1
    if guarded and alone and only.words[1:] in (("1",), ("1.0",)):
        return only.line, "the reward is written only when the tests pass"
    return None


def _reward_matcher(script: TextFile) -> Callable[[str], object]:
    names = re.findall(r"\b(\w{1,80})=\S{0,200}reward\.(?:txt|json)", script.code)
    return re.compile("|".join([_REWARD.pattern, *(rf"\$\{{?{name}\b" for name in names)])).search


def _teed(command: ShellCommand) -> tuple[str, ...]:
    return command.words[1:] if command.program == "tee" else ()


def _stopped_by_errexit(script: TextFile, run: list[ShellCommand]) -> tuple[int, str] | None:
    errexit, pipefail = bool(re.match(r"#!\S+ -\w*e", script.text)), False
    in_condition = False
    for command in run:
        if command.program == "set":
            options = " ".join(command.words[1:])
            if signs := re.findall(r"(?:^| )([-+])(?:\w*e|\w*o errexit)", options):
                errexit = signs[-1] == "-"
            pipefail = pipefail or "pipefail" in options
        for keyword in command.keywords:
            in_condition = keyword in ("if", "elif", "while", "until") or (
                in_condition and keyword in ("!", "{", "}")
            )
        ends = command.then in ("\n", ";") or (command.then == "|" and pipefail and _unguarded(command, run))
        if errexit and ends and not in_condition and "!" not in command.keywords and _runs_tests(command):
            return command.line, "under set -e, a failure here ends the script before it writes the reward"
    return None


def _unguarded(piped: ShellCommand, run: list[ShellCommand]) -> bool:
    end = next((each for each in run[run.index(piped) :] if each.then != "|"), None)
    return end is not None and end.then in ("\n", ";")


def _runs_tests(command: ShellCommand) -> bool:
    if command.program in _TEST_PROGRAMS or command.words[:1] == ("false",):
        return True
    if not _LAUNCHERS.fullmatch(command.program) or pip_arguments(command) is not None:
        return False
    return any(word in _TEST_PROGRAMS or _TEST_SCRIPT.search(word) for word in command.words[1:])


def _early_exit(run: list[ShellCommand]) -> tuple[int, str] | None:
    """An `exit` that follows a test of a file, which is how a script meets a missing output."""
    tested = False
    for command in run:
        if command.program in ("[", "[[", "test"):
            files = values_of(command.words, "-f", "-e", "-s")
            tested = any(not name.startswith(("/tests", "/logs", "/usr", "/etc")) for name in files)
        elif command.program == "exit" and tested:
            return command.line, "with a file missing, the script exits here before it writes the reward"
        elif command.program not in ("echo", "printf") or command.writes:
            tested = False
    return None


def lost_status(subject: Subject) -> Iterator[Finding]:
    """A verdict taken from `$?` when that is no longer the status of the tests, but always 0."""
    for script in filter(None, (_script(subject, step) for step in subject.task.steps)):
        run = script.commands
        for tests, between, reader in zip(run, run[1:], run[2:], strict=False):
            reads = reader.program in ("[", "[[", "test") or not reader.words
            hidden = between.program in ("echo", "true", "mkdir", "set") and tests.then in ("\n", ";", "||")
            piped = between.program == "tee" and tests.then == "|" and "pipefail" not in script.code
            is_tests = _runs_tests(tests) and not tests.keywords and not between.keywords
            if is_tests and (hidden or piped) and reads and reader.uses_status:
                message = f"$? here is the status of {between.program}, so failing tests count as passed."
                fix = "Save status=$? straight after the tests. With a pipe, also set -o pipefail."
                yield subject.finding("status-lost", script.path, reader.line, message, fix)


def downloads(subject: Subject) -> Iterator[Finding]:
    config = subject.task.config
    own_tables = [step.verifier for step in config.steps] or [config.verifier]
    for step, own in zip(subject.task.steps, own_tables, strict=True):
        verifier = step.verifier
        network = verifier.separate.network if verifier.mode == "separate" else verifier.network
        tables = (own, config.verifier, own.environment, config.verifier.environment)
        offline = network.mode == "no-network"
        if not offline and any(table and table.network_mode for table in tables):
            continue
        effect = "the verifier is offline" if offline else "an outage would be scored as the agent's failure"
        fix = "Put what it needs in the image. If it must be online, set network_mode under [verifier]."
        for source in subject.sources_in(step.tests):
            for line, what in sorted(_downloads(source))[:1]:
                message = f"{what} needs the network while grading, and {effect}."
                yield subject.finding("grading-download", source.path, line, message, fix)


def _downloads(source: TextFile) -> Iterator[tuple[int, str]]:
    yield from ((command.line, command.program) for command in source.commands if _is_download(command))
    if source.is_code:
        for match in _FETCH_IN_CODE.finditer(source.code):
            yield line_at(source.code, match.start()), match[1]


def _is_download(command: ShellCommand) -> bool:
    words = command.words[1:]
    if {"--offline", "--no-index"} & set(words) or words == ("--version",):
        return False
    if (arguments := pip_arguments(command)) is not None:
        remote = [name for name in package_names(arguments) if not name.startswith((".", "/", "$"))]
        return bool(remote or values_of(arguments, "-r", "--requirement"))
    if command.program in ("curl", "wget", "git"):
        return any(_URL.match(word) for word in words)
    fetches = any(word in words for word in _FETCHERS.get(command.program, ()))
    return fetches or is_distro_install(command) or command.program == "uvx"


CHECKS = (rewards, lost_status, downloads)
