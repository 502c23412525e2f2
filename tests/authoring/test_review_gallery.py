"""Each planted defect draws its finding and no other, and each repaired twin draws none."""

import re
from pathlib import Path

import pytest

from runner.authoring.review import review_tasks
from runner.authoring.review.findings import SEVERITIES
from tests.authoring.review_gallery import (
    BY_STATUS,
    DEFECTS,
    NEIGHBOURS,
    REWARD,
    SET_DEFECTS,
    grader,
    prompt,
    write_sound,
)

ROOT = Path(__file__).parents[2]


def found(path):
    findings = [finding for task in review_tasks(path).tasks for finding in task.findings]
    assert all(finding.message and finding.fix for finding in findings)
    return [(finding.id, f"{finding.file}:{finding.line}") for finding in findings]


@pytest.mark.parametrize("defect", DEFECTS, ids=lambda defect: defect.id)
def test_a_defect_is_caught_and_its_twin_is_clean(defect, tmp_path):
    assert found(write_sound(tmp_path / "broken", defect.common, defect.broken)) == [
        (defect.id, defect.place)
    ]
    assert found(write_sound(tmp_path / "repaired", defect.common, defect.repaired)) == []


@pytest.mark.parametrize("defect", SET_DEFECTS, ids=lambda defect: defect.id)
def test_a_defect_of_a_set_is_caught_and_its_twin_is_clean(defect, tmp_path):
    for state in ("broken", "repaired"):
        for name, files in NEIGHBOURS.items():
            write_sound(tmp_path / state / name, files)
        write_sound(tmp_path / state / "c", defect.common, getattr(defect, state))
    assert found(tmp_path / "broken") == [(defect.id, defect.place)]
    assert found(tmp_path / "repaired") == []


INNOCENT = {
    "guarded by or": grader("set -e\npytest /tests || status=$?", BY_STATUS),
    "guarded pipe": grader("set -eo pipefail\npytest /tests | tee log || true", BY_STATUS),
    "condition": grader("set -e\nif cd /app && pytest /tests\nthen ok=1; fi", BY_STATUS),
    "trap": grader(f"set -e\ntrap 'echo $r > {REWARD}' EXIT\npytest /tests", f"echo 1 > {REWARD}\n"),
    "reward by name": grader(f"set -e\nout={REWARD}\necho 0 > $out\npytest /tests", f"echo 1 > {REWARD}\n"),
    "both ways": grader(f"pytest /tests && echo 1 > {REWARD} || echo 0 > {REWARD}", ""),
    "broken set-up": grader('if [ "$PWD" = / ]; then\necho "no workdir"\nexit 1\nfi'),
    "python writes it": {
        **grader("set -e\npython3 /tests/test_all.py", ""),
        "tests/test_all.py": "(LOGS / 'reward.json').write_text('{}')\n",
    },
    "here-document": grader("cat <<'EOF' > /tmp/a\npip install it's\nEOF"),
    "local install": grader(
        "pip install -e /app\npip install --no-index /tests/a.whl\ncommand -v uvx\nuvx --version"
    ),
    "set-up script": grader("set -e\nbash /tests/test_setup.sh\ntest -d /logs/verifier || true"),
    "folder given": prompt("Your files are in /app. Save the result as answer.txt.\n"),
}


@pytest.mark.parametrize("name", INNOCENT)
def test_sound_habits_draw_no_finding(name, tmp_path):
    assert found(write_sound(tmp_path / "task", INNOCENT[name])) == []


def test_every_finding_is_in_the_gallery():
    assert {defect.id for defect in (*DEFECTS, *SET_DEFECTS)} == set(SEVERITIES)


def test_every_finding_is_described_with_its_severity():
    rows = re.findall(
        r"(?m)^\| `([a-z-]+)` \| (error|warning) \|", (ROOT / "docs/reference/review.md").read_text()
    )
    assert dict(rows) == SEVERITIES


def test_the_shipped_tasks_have_no_finding():
    review = review_tasks(ROOT / "tasks")
    assert any(task.path.name == "pf-e2e-change-request" for task in review.tasks)
    assert [(task.task, finding) for task in review.tasks for finding in task.findings + task.waived] == []
