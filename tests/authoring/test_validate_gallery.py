"""Each planted defect is caught by the check meant for it, and no repaired twin raises an alarm."""

import pytest

import runner
from runner.authoring.validate.cheats import inputs, inside, outside
from runner.authoring.validate.settings import CHECKS
from tests.authoring.test_cheats import WON_ELSEWHERE
from tests.authoring.validate_gallery import GALLERY, SOUND
from tests.support.bundles import write_task

# Many defects share a twin, which is validated once.
TWINS = {repr(defect.base): name for name, defect in reversed(GALLERY.items())}


@pytest.mark.slow
@pytest.mark.parametrize("name", GALLERY)
def test_the_defect_is_caught(native, tmp_path, name):
    defect = GALLERY[name]
    task = write_task(tmp_path / name, SOUND | defect.base | defect.files)
    result = runner.validate(task, only=defect.check, jobs_dir=tmp_path / "jobs")
    (check,) = result.tasks[0].checks
    assert (check.status, result.ok) == (defect.status, defect.status == "warning"), check.detail
    assert any(defect.says in line for problem in check.problems for line in problem.lines()), check.detail


@pytest.mark.slow
@pytest.mark.parametrize("name", TWINS.values())
def test_the_repaired_twin_passes_every_check(native, tmp_path, name):
    base = GALLERY[name].base
    result = runner.validate(
        write_task(tmp_path / name, SOUND | base), strict=True, jobs_dir=tmp_path / "jobs"
    )
    assert result.ok, [check.detail for check in result.tasks[0].checks]
    passed = {check.name for check in result.tasks[0].checks if check.status == "passed"}
    assert passed >= {defect.check for defect in GALLERY.values() if defect.base == base}


def test_every_check_has_a_defect_and_every_cheat_a_win():
    assert {defect.check for defect in GALLERY.values()} == set(CHECKS)
    said = " ".join(defect.says for defect in GALLERY.values())
    said += " ".join(WON_ELSEWHERE)
    cheats = (*outside.FIXES, *inside.EXPLANATIONS, inputs.NAME)
    assert [cheat for cheat in cheats if cheat not in said] == []
