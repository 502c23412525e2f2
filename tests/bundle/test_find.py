import pytest

from runner.bundle.load import find_tasks
from runner.common import paths
from runner.common.errors import RunnerWarning
from tests.support.bundles import write_files, write_task


def test_a_folder_gives_its_bundles_in_order_and_every_broken_one(tmp_path):
    for name in ("b", "a", ".hidden"):
        write_task(tmp_path / name)
    write_task(tmp_path / "bad", {"task.toml": "["})
    write_task(tmp_path / "no-config", {"task.toml": None})
    write_files(tmp_path, {"README.md": "", "docs/a.md": ""})
    (tmp_path / "gone").symlink_to("nowhere")
    tasks, errors = find_tasks([tmp_path, tmp_path / "a/task.toml", str(tmp_path / "b")])
    assert [task.name for task in tasks] == ["a", "b"]
    assert [error.path.name for error in errors] == ["bad", "nowhere", "no-config"]


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ("absent", "does not exist"),
        ("suite/tasks/a/instruction.md", "is not a folder"),
        ("empty", "has no task.toml"),
    ],
)
def test_a_place_with_no_bundle_is_an_error(tmp_path, place, message):
    write_task(tmp_path / "suite/tasks/a")
    (tmp_path / "empty").mkdir()
    tasks, (error,) = find_tasks([tmp_path / place])
    assert not tasks and message in str(error)


def test_the_installed_copy_stands_in_only_for_a_folder_that_does_not_exist(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "tasks/pf-e2e-change-request"
    assert find_tasks([name])[0][0].path == paths.bundled() / name
    write_task(tmp_path / name)
    assert find_tasks([name])[0][0].path == tmp_path / name


def test_a_folder_with_no_bundle_directly_in_it_is_searched_in_depth(tmp_path):
    for name in ("x/a", "x/y/z/b", "x/a/tests/inner", ".hidden/c", "jobs/old/trial/d", "node_modules/e"):
        write_task(tmp_path / name)
    write_task(tmp_path / "x/broken", {"task.toml": None})
    write_files(tmp_path, {"jobs/old/result.json": "{}", "src/environment/code.py": ""})
    (tmp_path / "x/loop").symlink_to(tmp_path)
    tasks, errors = find_tasks([tmp_path])
    assert ([task.name for task in tasks], [error.path.name for error in errors]) == (["a", "b"], ["broken"])


def test_deeper_bundles_beside_direct_ones_are_named_or_taken(tmp_path):
    write_task(tmp_path / "top")
    write_task(tmp_path / "group/inner")
    with pytest.warns(RunnerWarning, match="left out 1 bundle .*: group/inner.*--recursive"):
        assert [task.name for task in find_tasks([tmp_path])[0]] == ["top"]
    assert [task.name for task in find_tasks([tmp_path], recursive=True)[0]] == ["inner", "top"]
