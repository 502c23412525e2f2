"""The record of each shipped task is of the task as it is now, and claims no approval that nobody gave."""

import pytest

from runner.authoring.validate.settings import CHECKS
from runner.bundle.load import load_task
from runner.bundle.reviews import read_reviews
from runner.common import paths

BUNDLES = sorted(file.parent for file in (paths.bundled() / "tasks").glob("*/task.toml"))


def test_the_flagship_is_among_them():
    assert "pf-e2e-change-request" in [bundle.name for bundle in BUNDLES]


@pytest.mark.parametrize("bundle", BUNDLES, ids=lambda bundle: bundle.name)
def test_its_validation_is_current_and_nobody_has_approved_it(bundle):
    task = load_task(bundle)
    reviews = read_reviews(task)
    assert reviews.approvals == ()
    assert reviews.status(task) == "validated", f"Run: runner validate tasks/{bundle.name} --record"
    statuses = {check.name: check.status for check in reviews.validation.checks}
    assert statuses == dict.fromkeys(CHECKS, "passed")
    assert reviews.validation.seeds == task.record.seeds
