"""Checks on the bundle's files as a whole."""

import re
from collections.abc import Iterator

from runner.authoring.review.findings import Finding
from runner.authoring.review.subject import Subject, line_at
from runner.bundle.contents import script_fault
from runner.common.masking import MASK

# A plain TODO may well be the agent's job, so it is not a leftover.
_STUB = re.compile(r"TODO\(author\)")
_UNWRITTEN_PROSE = re.compile(r"(?m)^[ \t]*(?:<!--[ \t]*)?(?:TODO|FIXME|TBD)(?::|[ \t]*$)|Lorem ipsum dolor")
_UNWRITTEN_VALUE = re.compile(r"""(?m)^[^#\n=]*=[ \t]*["'](?:(?:TODO|FIXME|TBD)\b|<[\w /-]+>["'])""")
_MARKS = ("TODO", "FIXME", "TBD", "Lorem", "<")
_FENCED = re.compile(r"(?ms)^```.*?^```")

_CREDENTIALS = {
    "a private key": re.compile(r"-----BEGIN (?:[A-Z]+ )?PRIVATE KEY-----(?:\s|\\n)+[A-Za-z0-9+/]{20}"),
    "an AWS access key": re.compile(r"AKIA(?![A-Z0-9]{9}EXAMPLE)[A-Z0-9]{16}\b"),
    "a model provider's key": re.compile(r"sk-(?<![\w-]sk-)(?:(?:ant|proj)-[\w-]{20,}|[A-Za-z0-9]{32,})"),
    "a GitHub token": re.compile(r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}"),
    "a Hugging Face token": re.compile(r"hf_[A-Za-z0-9]{34}\b"),
    "a Slack token": re.compile(r"xox[abp]-\d{6,}-[\w-]{10,}"),
    "a Google API key": re.compile(r"AIza(?<![\w+/]AIza)[\w-]{35}(?![\w+/-])"),
}
_SECRET_SETTING = re.compile(
    r"""(?:API_KEY|TOKEN|SECRET|SECRET_ACCESS_KEY)["']?[ \t]*[=:][ \t]*["']?(?=[\w+/-]{0,80}\d)[\w+/-]{24,}"""
)
_PLAINLY_FAKE = re.compile(r"example|dummy|fake|placeholder|xxxxxx", re.IGNORECASE)


def loader_notices(subject: Subject) -> Iterator[Finding]:
    for notice in subject.task.warnings:
        yield subject.finding(notice.id, notice.file, notice.line, notice.message, notice.fix)


def solutions(subject: Subject) -> Iterator[Finding]:
    task = subject.task
    for step in task.steps:
        if not step.solution:
            fix = "Add a script that solves the task."
            message = f"the step {step.name} has no solution, so nothing shows that it can be solved."
            yield subject.finding(
                "no-solution", step.instruction.parent / "solution/solve.sh", 1, message, fix
            )


def helper_scripts(subject: Subject) -> Iterator[Finding]:
    """Check the encoding of the scripts that others call. The loader checks those that the runner starts."""
    reported = {notice.file for notice in subject.task.warnings}
    sources = [*subject.tests, *subject.solutions, *subject.traps]
    called = {
        word.rpartition("/")[2] for each in sources for run in each.commands for word in _run_by(run.words)
    }
    for source in sources:
        is_called = source.is_shell and source.path.name in called and source.path not in reported
        if is_called and (fault := script_fault(source.path)):
            fix = "Save it as plain UTF-8 with LF line endings."
            yield subject.finding(
                "script-encoding", source.path, fault[0], f"this script has {fault[1]}.", fix
            )


def _run_by(words: tuple[str, ...]) -> tuple[str, ...]:
    return words[1:2] if words[:1] in (("bash",), ("sh",), ("source",), (".",)) else words[:1]


def leftovers(subject: Subject) -> Iterator[Finding]:
    task = subject.task
    patterns = {step.instruction: _UNWRITTEN_PROSE for step in task.steps}
    patterns[task.path / "task.toml"] = _UNWRITTEN_VALUE
    for source in subject.everything:
        lines = {line_at(source.text, match.start()) for match in _STUB.finditer(source.text)}
        if source.path.name == "solve.sh" and not source.commands:
            message = "this script has no commands."
            yield subject.finding("template-leftover", source.path, 1, message, "Write the solution.")
        if (pattern := patterns.get(source.path)) and any(mark in source.text for mark in _MARKS):
            text = _FENCED.sub(lambda match: "\n" * match[0].count("\n"), source.text)
            lines |= {line_at(text, match.start()) for match in pattern.finditer(text)}
        for line in sorted(lines):
            text = source.text.split("\n")[line - 1].strip()
            for secret in (*_CREDENTIALS.values(), _SECRET_SETTING):
                text = secret.sub(MASK, text)
            message = f"a template's text is still here: {text[:100]}"
            yield subject.finding("template-leftover", source.path, line, message, "Write this part.")


def credentials(subject: Subject) -> Iterator[Finding]:
    fix = 'Remove and revoke it, and pass it as "${NAME}" in an env table. If it is made up, waive this.'
    for source in subject.everything:
        is_setting = source.path.name in ("task.toml", "Dockerfile", "docker-compose.yaml", ".env")
        patterns = {**_CREDENTIALS, "a secret": _SECRET_SETTING} if is_setting else _CREDENTIALS
        kinds: dict[int, str] = {}
        for kind, pattern in patterns.items():
            real = (match for match in pattern.finditer(source.text) if not _PLAINLY_FAKE.search(match[0]))
            if match := next(real, None):
                kinds.setdefault(line_at(source.text, match.start()), kind)
        for line, kind in kinds.items():
            yield subject.finding("credential", source.path, line, f"this looks like {kind}.", fix)


CHECKS = (loader_notices, solutions, helper_scripts, leftovers, credentials)
