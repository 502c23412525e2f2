"""Tasks from git repositories, and datasets from Harbor's registries."""

import json
import shutil
from pathlib import Path

import pytest

from runner.bundle.datasets import dataset
from runner.bundle.git import parse_source
from runner.bundle.load import find_tasks, load_task
from runner.common.errors import InputError, RunnerWarning
from runner.job.job_file import read_job_files
from runner.job.planning import TaskLoader, plan_job
from runner.job.settings import job_settings
from tests.support.bundles import write_files, write_task
from tests.support.repositories import commit, git, serving


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNNER_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "home"


@pytest.fixture
def repo(tmp_path):
    """Two tasks, whose prompt is "old" at the tag v1. At the head, one's is "new"."""
    folder = tmp_path / "bench"
    for name in ("a", "b"):
        write_task(folder / "tasks" / name, {"instruction.md": "old"})
    commit(folder)
    git(folder, "tag", "-am", "First", "v1")
    git(folder, "branch", "release/1")
    write_files(folder, {"tasks/a/instruction.md": "new"})
    commit(folder)
    return folder


def prompts(*places):
    tasks, errors = find_tasks(places)
    assert not errors
    return {task.name: task.steps[0].prompt for task in tasks}


@pytest.mark.parametrize(
    ("text", "url", "ref", "folder"),
    [
        ("git+https://u:p@ss@host/o/r.git@v1#a/b", "https://host/o/r.git", "v1", "a/b"),
        ("git+https://token@host/o/r?key=secret", "https://host/o/r", "HEAD", ""),
        ("git+ssh://git:pass@host:22/o/r@feature/x", "ssh://git@host:22/o/r", "feature/x", ""),
        ("git+git@host:o/r.git#t", "git@host:o/r.git", "HEAD", "t"),
        ("git+file:///srv/r@main", "file:///srv/r", "main", ""),
    ],
)
def test_a_source_is_parsed_even_after_it_was_a_path(text, url, ref, folder):
    for source in (parse_source(text), parse_source(str(Path(text)))):
        assert (source.public_url, source.ref, source.folder) == (url, ref, folder)


def test_each_kind_of_ref_gives_its_commit(repo):
    first = git(repo, "rev-parse", "v1^{}")
    for ref in (first, "v1", "release/1", first[:8]):
        task = load_task(f"git+file://{repo}@{ref}#tasks/a")
        assert task.steps[0].prompt == "old"
        assert task.origin.model_dump() == {"url": f"file://{repo}", "commit": first, "folder": "tasks/a"}
    assert prompts(f"git+{repo}") == {"a": "new", "b": "old"}


def test_a_cached_commit_needs_no_repository(repo):
    task = load_task(f"git+{repo}@main#tasks/a")
    shutil.rmtree(repo)
    assert load_task(f"git+{repo}@{task.origin.commit}#tasks/a").path == task.path
    with pytest.warns(RunnerWarning, match="which main was when last seen"):
        assert load_task(f"git+{repo}@main#tasks/a").path == task.path


def test_a_stored_plan_keeps_its_commit_though_the_branch_moves_and_the_cache_goes(repo, home):
    (entry,) = plan_job(job_settings({"paths": [f"git+file://{repo}#tasks/a"]}), lambda _: True).plan.tasks
    write_files(repo, {"tasks/a/instruction.md": "newer"})
    commit(repo)
    shutil.rmtree(home)
    assert TaskLoader().load(entry).digest == entry.digest
    assert prompts(f"git+file://{repo}#tasks/a") == {"a": "newer"}


@pytest.mark.parametrize(
    ("end", "message"),
    [
        ("@v9", "has no branch or tag named v9"),
        ("@--all", "is no branch, tag or commit"),
        ("#nothing", "has no nothing"),
        ("#../..", "leads out of it"),
        ("#out", "leads out of it"),
        ("-gone", "cannot be fetched"),
    ],
)
def test_a_bad_source_is_named(repo, tmp_path, end, message):
    (repo / "out").symlink_to(write_task(tmp_path / "outside"))
    commit(repo)
    with pytest.raises(InputError, match=message):
        load_task(f"git+{repo}{end}")


def test_no_hook_or_filter_runs_and_what_is_absent_is_named(repo, tmp_path):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    write_files(repo, {".gitattributes": "* filter=mark eol=crlf\n", "tasks/b/tests/data.bin": pointer})
    git(repo, "-c", "core.safecrlf=false", "add", "-A")
    git(repo, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},tasks/a/lib")
    git(repo, "commit", "-qm", "Point elsewhere")
    mark = tmp_path / "ran"
    for hook in ("post-checkout", "post-index-change", "reference-transaction"):
        write_files(tmp_path, {f"hooks/{hook}": f"#!/bin/sh\ntouch {mark}\n"})
        (tmp_path / "hooks" / hook).chmod(0o755)
    settings = f'[core]\nhooksPath={tmp_path}/hooks\nautocrlf=true\n[filter "mark"]\nsmudge=touch {mark}\n'
    (tmp_path / "gitconfig").write_text(settings)
    (task,), (error,) = find_tasks([f"git+{repo}#tasks"])
    assert "tasks/b/tests/data.bin: this is a Git LFS pointer" in str(error)
    assert "tasks/a/lib: this submodule is not fetched" in str(task.warnings[0])
    assert not mark.exists()


def test_a_credential_is_used_and_never_saved_or_shown(repo, tmp_path):
    (tmp_path / "gitconfig").write_text(f"[credential]\nhelper=store --file {tmp_path}/stored\n")
    with serving(tmp_path, "me:hunter2pass") as host:
        settings = job_settings({"paths": [f"git+http://me:hunter2pass@{host}/bench#tasks"]})
        plan = plan_job(settings, lambda _: True).plan
        with pytest.raises(InputError, match="cannot be fetched") as refusal:
            load_task(f"git+http://me:wrongpass@{host}/bench@v1")
    assert plan.tasks[0].origin.url == f"http://{host}/bench"
    assert "wrongpass" not in str(refusal.value) and "hunter2" not in plan.model_dump_json()
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()]


def write_registry(folder, repo):
    def version(number, **where):
        return {"name": "bench", "version": number, "description": "", "tasks": [{"name": "a", **where}]}

    listed = [
        version("1.9", git_url=str(repo), git_commit_id=git(repo, "rev-parse", "v1^{}"), path="tasks/a"),
        version("1.10", git_url=str(repo), path="tasks/a"),
        version("here", path="tasks/b"),
    ]
    (folder / "registry.json").write_text(json.dumps(listed))


def test_a_dataset_is_found_in_each_kind_of_registry(repo, tmp_path):
    write_registry(repo, repo)
    commit(repo)
    assert prompts(*dataset("bench@1.9", registry_path=repo / "registry.json")) == {"a": "old"}
    assert prompts(*dataset("bench", registry_path=repo)) == {"a": "new"}
    assert dataset("bench@here", registry_path=repo) == [repo / "tasks/b"]
    with serving(tmp_path) as host:
        assert prompts(*dataset("bench@1.9", registry_url=f"http://{host}/bench/registry.json")) == {
            "a": "old"
        }
        assert load_task(*dataset("bench@here", repo=f"http://{host}/bench@main")).origin.folder == "tasks/b"
        assert prompts(*dataset(repo=f"http://{host}/bench/tree/v1/tasks/a")) == {"a": "old"}
        with pytest.raises(InputError, match="answered 404"):
            dataset("bench", registry_url=f"http://{host}/none.json")


@pytest.mark.parametrize(
    ("name", "listed", "message"),
    [
        ("bench@2", True, "It has: 1.9, 1.10, here"),
        ("benh", True, "Did you mean bench"),
        ("org/bench@1", True, "hosted service"),
        ("bench", False, "hosted service"),
    ],
)
def test_a_dataset_that_is_not_listed_is_refused(repo, tmp_path, name, listed, message):
    write_registry(tmp_path, repo)
    with pytest.raises(InputError, match=message):
        dataset(name, registry_path=tmp_path if listed else None)


@pytest.mark.parametrize(
    ("entry", "found"),
    [
        ("tasks: [{{path: tasks/a, git_url: {repo}, git_commit_id: v1}}]", {"a": "old"}),
        ("tasks: [{{path: 'git+file://{repo}#tasks/a'}}]", {"a": "new"}),
        ("datasets: [{{name: bench, version: 1.10, registry_path: {registry}}}]", {"a": "new"}),
        ("datasets: [{{name: bench, version: 1.9, registry: {{path: {registry}}}}}]", {"a": "old"}),
        ("datasets: [{{repo: {repo}, task_names: [b]}}]", {"b": "old"}),
    ],
)
def test_a_job_file_names_tasks_as_harbors_do(repo, tmp_path, entry, found):
    write_registry(tmp_path, repo)
    (tmp_path / "job.yaml").write_text(entry.format(repo=repo, registry=tmp_path))
    values, warnings = read_job_files([tmp_path / "job.yaml"])
    assert (prompts(*values["paths"]), warnings) == (found, [])
