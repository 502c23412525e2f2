import pytest

from runner.bundle.load import load_task
from runner.bundle.reviews import RecordedCheck, read_reviews, record_approval, record_validation
from runner.common.errors import InputError
from tests.support.bundles import write_task


def validate(task, *statuses):
    checks = [RecordedCheck(name=f"check{index}", status=status) for index, status in enumerate(statuses)]
    return record_validation(
        task, checks=checks, trap_losses={"a": 0.5}, seeds=[0], backend="native", image="i"
    )


@pytest.mark.parametrize(
    ("statuses", "status"),
    [
        (("passed", "warning", "skipped"), "validated"),
        (("passed", "failed"), "draft"),
        (("skipped",), "draft"),
    ],
)
def test_only_a_validation_that_passed_counts(tmp_path, statuses, status):
    task = load_task(write_task(tmp_path))
    validation = validate(task, *statuses)
    assert read_reviews(task).validation == validation
    assert read_reviews(task).status(load_task(tmp_path)) == status


def test_an_approval_outlives_a_new_validation_but_not_an_error(tmp_path):
    task = load_task(write_task(tmp_path))
    record_approval(task, "A Tester")
    record_approval(task, "A Tester")
    validate(task, "passed")
    reviews = read_reviews(task)
    assert len(reviews.approvals) == 1
    assert (reviews.status(task), reviews.status(task, errors_stand=True)) == ("ready", "validated")


def test_nothing_is_recorded_for_a_task_that_changed_meanwhile(tmp_path):
    task = load_task(write_task(tmp_path))
    assert task.digest
    (tmp_path / "tests/test.sh").write_text("true\n")
    with pytest.raises(InputError, match="changed while"):
        validate(task, "passed")
    assert not (tmp_path / "reviews.json").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 2}', "has format 2"),
        ("[]", "format number"),
        ('{"format": 1, "approvals": 1}', "approvals"),
    ],
)
def test_a_file_that_cannot_be_read_is_never_overwritten(tmp_path, text, message):
    task = load_task(write_task(tmp_path, {"reviews.json": text}))
    with pytest.raises(InputError, match=message):
        validate(task, "passed")
    assert (tmp_path / "reviews.json").read_text() == text
