import pytest

from runner.viewer.reasons import why
from tests.support.bundles import write_files
from tests.support.made_jobs import made_trial


@pytest.mark.parametrize(
    ("before", "reason", "after"),
    [
        ("== FAILURES ==\nE   assert 1 == 2\n", "FAILED t.py::test_a - assert 1 == 2", "\n== 1 failed =="),
        ("ERROR: pip's resolver is confused\n", "FAIL: test_a (t.Sums)", "\nFAILED (failures=1)"),
        ("ok 1 - adds\r\n", "not ok 2 - divides", "\r\n1..2"),
        ("Traceback (most recent call last):\n  File 'v.py'\n", "KeyError: 'total'", "\n"),
        ("0 failed so far\n", "expected 42, got 41", "\ndone"),
        ("x" * 10**5 + "\n", "41 is not 42", "\n\n"),
    ],
    ids=["pytest", "unittest", "tap", "exception", "script", "last line"],
)
def test_without_details_the_reason_is_the_failing_line(tmp_path, before, reason, after):
    write_files(tmp_path, {"verifier/test-stdout.txt": before + reason + after})
    assert why(made_trial(score=0.0, dir=tmp_path)) == reason
    assert why(made_trial(score=1.0, dir=tmp_path)) == ""
