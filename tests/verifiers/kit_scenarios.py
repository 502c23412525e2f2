"""Tests of the kit that run as a task's verifier, with unittest, since they need root and a /tests."""

import json
import os
import sys
import unittest
from datetime import date
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

sys.path.insert(0, "/tests/lib")
from verifiers.code import CodeFailed, load, run, shared_folder

subject = load("subject", "/app", memory_mb=256)


class Calls(unittest.TestCase):
    def test_plain_data_crosses_with_its_types(self):
        values = [None, True, 2**20000, 1.5, float("inf"), "é\ud800\n", b"\0", (1, [2]), {(1, 2): {3}}, 1j]
        for value in [*values, Decimal("0.10"), Fraction(1, 3), date(2020, 1, 2), Path("/a"), "x" * 10**6]:
            back = subject.echo(value)
            assert (type(back), back == value) == (type(value), True)
        assert (subject.LIMIT, subject.echo(a=1), subject.later(2)) == (3, {"a": 1}, 2)
        assert subject.Point(1, 2) == (1, 2)

    def test_nothing_equals_everything(self):
        assert subject.Anything() != 1
        assert [subject.Anything()] != [1]
        assert subject.AnyList() != [1]
        with self.assertRaises(TypeError):
            assert 1 in subject.Anything()

    def test_objects_stay_there_and_can_be_used(self):
        stack = subject.Stack(1)
        assert stack.push(2) is stack
        assert (len(stack), list(stack), stack.items, subject.echo(stack)) == (2, [1, 2], [1, 2], stack)
        stack.items = []
        assert not stack
        assert not hasattr(stack, "pop")
        with self.assertRaisesRegex(TypeError, "A function cannot be passed"):
            subject.echo(lambda: 1)

    def test_changes_to_arguments_come_back(self):
        first, second = [2, 1], [4, 3]
        subject.sort(first)
        subject.sort(items=second)
        assert (first, second) == ([1, 2], [3, 4])

    def test_exceptions_cross(self):
        with self.assertRaisesRegex(subject.ParseError, "^bad line 7$") as caught:
            subject.fail("own")
        assert isinstance(caught.exception, ValueError)
        assert caught.exception.line == 7
        assert "in fail" in str(caught.exception.__cause__)
        self.assertRaisesRegex(KeyError, "^'k'$", subject.fail, "key")
        self.assertRaises(json.JSONDecodeError, subject.fail, "json")
        for how in ("skip", "stop"):
            self.assertRaisesRegex(CodeFailed, "would cut a test short", subject.fail, how)

    def test_an_ending_is_a_failure_and_the_next_call_works(self):
        die, stack = subject.die, subject.Stack()
        for how, reason in {
            "exit": r"subject.die\(\) exited with status 0 before it returned",
            "_exit": "exited with status 0",
            "crash": "was ended by signal 11",
            "memory": "ran out of memory",
            "garble": "cannot be read",
        }.items():
            self.assertRaisesRegex(CodeFailed, reason, die, how)
        assert subject.echo(1) == 1
        self.assertRaisesRegex(CodeFailed, "was lost", len, stack)

    def test_a_hang_is_a_failure(self):
        self.assertRaisesRegex(
            CodeFailed, "within 1 s", lambda: load("subject", "/app", seconds=1).die("hang")
        )

    def test_a_module_that_is_missing_fails_when_it_is_used(self):
        missing = load("missing", "/app")
        self.assertRaisesRegex(CodeFailed, "import missing raised ModuleNotFoundError", lambda: missing.a)
        self.assertRaisesRegex(CodeFailed, "no folder /none", lambda: load("a", "/none").a)


class Limits(unittest.TestCase):
    def test_the_tests_and_the_reward_are_out_of_reach(self):
        self.assertRaises(PermissionError, subject.use, __file__, "r")
        self.assertRaises(PermissionError, subject.use, "/logs/verifier/reward.json", "w")
        self.assertRaises(PermissionError, subject.use, f"/proc/{os.getpid()}/environ", "r")
        self.assertRaises(PermissionError, subject.signal_the_tests)
        assert "RUNNER_STEP" in os.environ.keys() - subject.variables().keys()
        assert subject.use(shared_folder() / "new", "w")

    def test_a_set_uid_program_gains_nothing(self):
        os.system("cp /usr/bin/id /app/id && chmod 4755 /app/id")
        assert int(run(["/app/id", "-u"]).stdout) > 0

    def test_all_that_it_started_ends_with_it(self):
        status = Path(f"/proc/{subject.leave_a_process()}/status")
        self.assertRaises(CodeFailed, subject.die, "exit")
        assert not status.exists() or "(sleeping)" not in status.read_text()

    def test_programs(self):
        done = run(["sh", "-c", "cat; echo no >&2; sleep 600 & exit 3"], input="x" * 10**6)
        assert (done.returncode, len(done.stdout), done.stderr) == (3, 10**6, "no\n")
        assert run(["cat", __file__]).returncode == 1
        assert run(["no-such-program"]).returncode == 127
        self.assertRaisesRegex(
            CodeFailed, "within 0.1 s", run, ["sleep", "600"], input="x" * 10**6, seconds=0.1
        )
        self.assertRaisesRegex(CodeFailed, "more than 64 MiB", run, ["yes"])
        self.assertRaisesRegex(CodeFailed, "signal 11", run, ["sh", "-c", "kill -11 $$"])


unittest.main()
