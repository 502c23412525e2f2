"""What goes to a node and what comes back. None of it needs Ray."""

import os
import pickle
import tarfile
import tracemalloc
from contextlib import closing

import pytest

from runner.agents.spec import AgentSpec
from runner.bundle.load import load_task
from runner.common.errors import InputError, MachineError
from runner.job.cluster.packing import job_variables, pack_agent, task_entry, task_files
from runner.job.cluster.transfer import IncomingTar, Spool, everything_in
from tests.support.bundles import write_files, write_task

AGENT = "name: one\nmodel: {provider: openai, name: m%s}\ninstructions: Work.\n"
KEY = "a-key-of-some-length"


@pytest.fixture
def spool():
    with closing(Spool()) as spool:
        yield spool


def unpacked(spool, tar, folder):
    incoming = IncomingTar(folder)
    for chunk in spool.read(tar):
        assert len(pickle.dumps(chunk)) < 100 << 10
        incoming.add(chunk)
    incoming.extract(links=True)
    return folder


def arrived(folder, *members):
    """A tar of empty members, each given by its header's fields."""
    incoming = IncomingTar(folder)
    for fields in members:
        info = tarfile.TarInfo()
        for name, value in fields.items():
            setattr(info, name, value)
        incoming.add(info.tobuf())
    incoming.add(bytes(1024))
    return incoming


def test_a_copy_of_a_task_has_its_digest_prompt_and_modes(spool, tmp_path):
    folder = write_task(
        tmp_path / "suite/tasks/one", {"record.yaml": "uses: [oracles/lib]\n", "jobs/old": ""}
    )
    write_files(tmp_path, {"suite/oracles/lib/a.py": "", "suite/tasks/CONVENTIONS.md": "Be brief.\n"})
    write_files(folder, {os.fsdecode(b"environment/caf\xe9"): os.urandom(300_000)})
    (folder / "environment/empty").mkdir()
    (folder / "tests/again.sh").symlink_to("test.sh")
    (folder / "tests/test.sh").chmod(0o755)
    task = load_task(folder)
    copy = load_task(unpacked(spool, spool.pack(task_files(task)), tmp_path / "node") / task_entry(task))
    assert (copy.name, copy.digest, copy.steps[0].prompt) == (task.name, task.digest, task.steps[0].prompt)
    assert copy.uses["oracles/lib"].is_relative_to(tmp_path / "node")
    assert (copy.path / "tests/test.sh").stat().st_mode & 0o777 == 0o755
    assert (copy.path / "environment/empty").is_dir()
    assert not (copy.path / "jobs").exists()


def test_a_tars_digest_follows_contents_and_modes_but_not_the_place(spool, tmp_path):
    one, other = write_task(tmp_path / "a/task"), write_task(tmp_path / "b/task")

    def digest(folder):
        return spool.pack(task_files(load_task(folder))).digest

    assert digest(one) == digest(other)
    (other / "tests/test.sh").chmod(0o700)
    assert digest(one) != digest(other)


@pytest.mark.parametrize("name", ["../out", "a/../../out", "{outside}", "", "é\0", "result.json"])
def test_nothing_lands_outside_the_folder_or_as_the_result(tmp_path, name):
    incoming = arrived(tmp_path / "in", {"name": name.format(outside=tmp_path / "out")})
    with pytest.raises(MachineError, match="has no place"):
        incoming.extract(links=True, reserved=["result.json"])
    assert list(tmp_path.rglob("*")) == [tmp_path / "in"]


def test_nothing_is_written_through_a_link(tmp_path):
    (tmp_path / "out").mkdir()
    link = {"name": "a", "type": tarfile.SYMTYPE, "linkname": str(tmp_path / "out")}
    members = link, {"name": "a/b", "mode": 0o4755}
    with pytest.raises(MachineError, match="has no place"):
        arrived(tmp_path / "node", *members).extract(links=True)
    arrived(tmp_path / "in", *members).extract(links=False)
    assert not list((tmp_path / "out").iterdir())
    assert (tmp_path / "in/a/b").stat().st_mode & 0o7777 == 0o755


def test_a_file_is_not_written_twice(tmp_path):
    with pytest.raises(MachineError, match="has no place"):
        arrived(tmp_path / "in", {"name": "a"}, {"name": "a"}).extract(links=False)


def test_absolute_links_and_group_write_arrive_and_pipes_do_not(spool, tmp_path):
    folder = write_files(tmp_path / "from", {"a": "a"})
    (folder / "a").chmod(0o664)
    (folder / "sh").symlink_to("/bin/sh")
    os.mkfifo(folder / "pipe")
    copy = unpacked(spool, spool.pack(everything_in(folder)), tmp_path / "to")
    assert sorted(os.listdir(copy)) == ["a", "sh"]
    assert (os.readlink(copy / "sh"), (copy / "a").stat().st_mode & 0o777) == ("/bin/sh", 0o664)
    assert (copy / "a").stat().st_mtime >= int((folder / "a").stat().st_mtime)


@pytest.mark.slow
def test_a_large_folder_moves_in_small_chunks(spool, tmp_path):
    data = os.urandom(1 << 20) * 20
    write_files(tmp_path / "from", {"large": data, **{f"many/{'n' * 100}{n}": "" for n in range(1000)}})
    tracemalloc.start()
    try:
        unpacked(spool, spool.pack(everything_in(tmp_path / "from")), tmp_path / "to")
        assert tracemalloc.get_traced_memory()[1] < len(data) / 4
    finally:
        tracemalloc.stop()
    assert (tmp_path / "to/large").read_bytes() == data
    assert len(os.listdir(tmp_path / "to/many")) == 1000


def test_an_agents_folder_goes_without_what_is_not_the_agent(spool, tmp_path, monkeypatch):
    monkeypatch.setenv("UNRELATED_TOKEN", "stays-on-the-driver")
    left = dict.fromkeys(["prod.env", ".git/config", "env/pyvenv.cfg", "out/job/log", "results/a"], "")
    files = {"agent.yaml": AGENT % "", ".env": f"OPENAI_API_KEY={KEY}\n", "data/table.csv": "", **left}
    folder = write_files(tmp_path / "agent", files)
    (folder / "data/up").symlink_to("..")
    packed = pack_agent(AgentSpec(name=str(folder / "agent.yaml")), spool, folder / "out")
    copy = unpacked(spool, packed.tar, tmp_path / "node")
    assert {name for name, _ in everything_in(copy)} == {"agent.yaml", "data", "data/table.csv"}
    assert packed.variables == {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": None}
    assert KEY not in repr(packed)


@pytest.mark.parametrize(
    "files",
    [
        {"agent.yaml": AGENT % f", api_key: {KEY}"},
        {"agent.yaml": AGENT % "", ".env": f"OPENAI_API_KEY={KEY}\n", "notes.txt": f"export K={KEY}\n"},
    ],
)
def test_a_file_with_the_key_in_it_is_not_sent(spool, tmp_path, files):
    write_files(tmp_path, files)
    with pytest.raises(InputError, match=f"{list(files)[-1]} has a key in it") as raised:
        pack_agent(AgentSpec(name=str(tmp_path / "agent.yaml")), spool, tmp_path / "jobs")
    assert KEY not in str(raised.value)


def test_only_the_key_of_the_provider_in_use_is_sent(spool, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "another-providers-key")
    assert pack_agent(AgentSpec(name="oracle"), spool, tmp_path).variables == {}
    variables = pack_agent(AgentSpec(name="model", model="openai/m"), spool, tmp_path).variables
    assert variables == {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": None}


def test_agents_that_would_reach_each_others_server_are_refused(spool, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    write_files(tmp_path, {"agent.yaml": AGENT % "", ".env": "OPENAI_BASE_URL=http://127.0.0.1:8000/v1\n"})
    specs = [AgentSpec(name="model", model="openai/m"), AgentSpec(name=str(tmp_path / "agent.yaml"))]
    with pytest.raises(InputError, match="different values of OPENAI_BASE_URL"):
        job_variables(pack_agent(spec, spool, tmp_path / "jobs") for spec in specs)
