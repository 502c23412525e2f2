"""Machines that lack something: a usable home, user namespaces, or cgroups of version 1."""

import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path, PurePosixPath

import pytest

from runner.sandbox.native import apparmor, cgroups, systemd
from runner.sandbox.native.doctor import examine
from tests.support.bundles import write_files

ON_AN_OVERLAY = """
import json, os, sys
from runner.sandbox.native.launcher import linux
os.chdir(sys.argv[1])
linux.unshare(linux.NEWNS)
linux.make_mounts_private()
linux.mount("overlay", "home", options="lowerdir=lower,upperdir=upper,workdir=work")
linux.mount("tmpfs", "scratch", linux.NOEXEC | linux.NOSUID)
"""
BUILD = """
from runner.sandbox.native.runtime import Runtime
from runner.sandbox.protocol import *
from tests.support.sandboxes import fetch, tar_of
runtime, spec = Runtime(), SandboxSpec(Image("bare"))
if not runtime.has_layer("top"):
    runtime.import_layer("low", tar_of(*((f"d/{name}", b"x", {"uid": 7}) for name in ("a", "sub/b"))))
    remade = tar_of(("d/sub", b"", {}), ("d/sub", None, {"type": b"5"}), ("d/new", b"y", {}))
    sandbox = runtime.start(["low"], spec)
    sandbox.put_tar(remade)
    sandbox.commit("top")
    print("built")
found = fetch(runtime.start(["low", "top"], spec), "/d")
print(json.dumps([str(runtime.store.place.parent), sorted(found), found["d/a"][0].uid]))
runtime.close()
"""
EXAMINE = "from runner.sandbox.native.doctor import examine; import json; print(json.dumps(examine()))"


def python_on_host(source, *arguments, **env):
    env = {**os.environ, "PYTHONPATH": os.getcwd(), **{name: str(value) for name, value in env.items()}}
    done = subprocess.run([sys.executable, "-c", source, *arguments], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.fixture
def overlay_home(tmp_path):
    if os.geteuid() != 0:
        pytest.skip("only root can mount the test's file systems")
    for name in ("lower", "upper", "work", "home", "scratch"):
        (tmp_path / name).mkdir()
    return tmp_path / "home"


def test_a_home_that_cannot_hold_an_overlay_still_keeps_the_layers(overlay_home, tmp_path):
    places = {"RUNNER_HOME": overlay_home, "RUNNER_SCRATCH": tmp_path / "scratch"}
    expected = json.dumps([str(tmp_path / "scratch"), ["d", "d/a", "d/new", "d/sub"], 7])
    assert python_on_host(ON_AN_OVERLAY + BUILD, tmp_path, **places) == ["built", expected]
    # The scratch is empty again, as on another node.
    assert python_on_host(ON_AN_OVERLAY + BUILD, tmp_path, **places) == [expected]


def test_with_no_usable_folder_the_fix_is_named(overlay_home, tmp_path):
    places = {"RUNNER_HOME": overlay_home, "RUNNER_SCRATCH": overlay_home / "too"}
    ((_, ok, detail, fix, _),) = json.loads(python_on_host(ON_AN_OVERLAY + EXAMINE, tmp_path, **places)[0])
    assert (ok, "No folder can hold" in detail, "RUNNER_SCRATCH" in fix) == (False, True, True)


FORBID = """
import os
from runner.sandbox.native.launcher import confine, linux
linux.prctl(38, 1)  # no_new_privs, so that any user may load the filter
confine.CAPABILITIES = -1
confine.filter_calls(confine.build_filter(fake_chown=False))
"""


MOUNT_WITH_KEYS = """
import sys
from runner.sandbox.native.launcher import confine, linux
linux.unshare(linux.NEWUSER | linux.NEWNS)
confine.filter_calls(confine.build_filter(fake_chown=False))
key = linux.KEY
for linux.KEY in (0, key ^ 1, key ^ 1 << 32, key):
    try:
        linux.mount("tmpfs", sys.argv[1])
        print("mounted")
    except PermissionError:
        print("refused")
"""


def test_the_filter_lets_a_mount_through_only_with_the_whole_key(tmp_path):
    """This process has every capability, so only the filter can refuse."""
    assert python_on_host(MOUNT_WITH_KEYS, tmp_path) == ["refused", "refused", "refused", "mounted"]


def test_under_apparmors_rule_a_profile_is_advised_before_the_switch(tmp_path):
    """The switch is in Ubuntu's kernels alone, so a file stands in for it, and a filter for the refusal."""
    write_files(tmp_path, {"apparmor_restrict_unprivileged_userns": "1\n"})
    ubuntu = f"""
from runner.sandbox.native import apparmor
import types
apparmor._SWITCH = apparmor.Path({str(tmp_path)!r}, apparmor._SWITCH.name)
apparmor.os = types.SimpleNamespace(geteuid=lambda: 1000, path=os.path)
"""
    ((_, ok, detail, fix, _),) = json.loads(
        python_on_host(FORBID + ubuntu + EXAMINE, RUNNER_HOME=tmp_path)[0]
    )
    assert (ok, "AppArmor" in detail) == (False, True)
    assert fix.index(apparmor.profile(os.path.realpath(sys.executable))) < fix.index("sysctl")


def test_a_profile_names_one_program_whatever_is_in_its_path():
    assert apparmor.profile("/my env/[a]*/py") == (
        r'abi <abi/4.0>, profile runner-my-env-a-py "/my env/\[a\]\*/py" flags=(unconfined) { userns, }'
    )


@pytest.mark.parametrize(
    ("uid", "group", "limited", "shared"),
    [
        (1000, "user.slice/user-1000.slice/session-3.scope", None, "/user.slice/user-1000.slice"),
        (1000, "user.slice/user-1000.slice/session-3.scope", "user.slice", "/user.slice/user-1000.slice"),
        (0, "user.slice/user-1000.slice/user@1000.service/app.slice/a", None, "/user.slice/user-1000.slice"),
        (1000, "system.slice/ci.service", None, "/"),
        (1000, "system.slice/ci.service", "system.slice", None),
        (0, "system.slice/slurm.scope/job_7/step_0", "system.slice/slurm.scope/job_7", None),
    ],
)
def test_systemd_is_asked_only_where_no_limit_would_be_escaped(
    tmp_path, monkeypatch, uid, group, limited, shared
):
    files = {f"{group}/cgroup.procs": "1\n2\n", f"{group}/cpu.max": "max 100000\n"}
    write_files(tmp_path, files | ({f"{limited}/memory.max": "1000\n"} if limited else {}))
    tree, asked = cgroups.Hierarchy(tmp_path / group, 2, cgroups.CONTROLLERS, PurePosixPath("/", group)), []
    monkeypatch.setattr(cgroups, "hierarchies", lambda: [tree])
    monkeypatch.setattr(os, "geteuid", lambda: uid)
    monkeypatch.setattr(systemd, "move_to_new_scope", lambda pid, above: asked.append(str(above)))
    groups = cgroups.Cgroups()
    groups.delegate(7)
    assert (asked, groups.versions) == ([shared] if shared else [], {})


def test_without_user_namespaces_the_fix_is_named(tmp_path):
    ((_, ok, detail, fix, _),) = json.loads(python_on_host(FORBID + EXAMINE, RUNNER_HOME=tmp_path)[0])
    assert (ok, "making namespaces" in detail, "max_user_namespaces" in fix) == (False, True, True)
    assert list(tmp_path.glob("native/*/runs/*")) == []


def test_the_doctor_passes_this_machine():
    findings = examine()
    assert findings[0][:2] == ("native sandboxes", True)
    assert all(fix for _, ok, _, fix, _ in findings if ok is not True)


def test_hierarchies_are_found_from_the_mount_table(tmp_path):
    write_files(
        tmp_path,
        {
            "proc/cgroup": "3:cpu,cpuacct:/box/job\n1:name=systemd:/\n0::/user/run.scope/runner-itself\n",
            "proc/mountinfo": (
                f"1 0 0:1 /box {tmp_path}/cpu rw shared:1 - cgroup cgroup rw,cpu,cpuacct\n"
                f"2 0 0:2 / {tmp_path}/v2 rw - cgroup2 cgroup2 rw,nsdelegate\n"
                f"3 0 0:3 / {tmp_path}/named rw - cgroup cgroup rw,name=systemd\n"
            ),
            "v2/user/run.scope/cgroup.controllers": "io memory pids\n",
        },
    )
    assert cgroups.hierarchies(tmp_path / "proc") == [
        cgroups.Hierarchy(tmp_path / "cpu/job", 1, ("cpu",)),
        cgroups.Hierarchy(tmp_path / "v2/user/run.scope", 2, ("memory", "pids")),
    ]


def test_version_2_groups_on_a_mock_tree(tmp_path, monkeypatch):
    """Plain folders stand in for the kernel's, so this checks only what is written where."""
    monkeypatch.setattr(cgroups, "hierarchies", lambda: [cgroups.Hierarchy(tmp_path, 2, cgroups.CONTROLLERS)])
    write_files(tmp_path, {"cgroup.procs": f"{os.getpid()}\n1\n"})
    assert cgroups.Cgroups().versions == {}
    assert os.listdir(tmp_path) == ["cgroup.procs"]

    write_files(tmp_path, {"cgroup.procs": f"{os.getpid()}\n"})
    with closing(cgroups.Cgroups()) as groups:
        assert (tmp_path / "runner-itself/cgroup.procs").read_text() == str(os.getpid())
        groups.versions = dict.fromkeys(cgroups.CONTROLLERS, 2)
        group = groups.make({"memory": 1 << 20, "cpu": 0.5, "pids": 9})
        (folder,) = map(Path, group.folders)
        assert (folder.parent / "cgroup.subtree_control").read_text() == "+memory +cpu +pids"
        written = {file.name: file.read_text() for file in folder.iterdir()}
        assert written == {
            "memory.max": "1048576",
            "memory.swap.max": "0",
            "cpu.max": "50000 100000",
            "pids.max": "9",
        }
        (folder / "memory.events").write_text("oom 3\noom_kill 2\n")
        assert group.memory_kills() == 2
