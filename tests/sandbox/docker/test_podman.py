"""The main paths through Podman's Docker-compatible socket."""

import pytest

from runner.sandbox.archive import Member
from runner.sandbox.protocol import BuildError, SandboxError, SandboxSpec
from tests.support.engines import TINY, broken_runtime, load_tiny, opened, owner_of, podman_engine, things_of
from tests.support.images import build
from tests.support.sandboxes import fetch, run, sh

pytestmark = pytest.mark.slow


def test_a_trials_calls_work_on_podman(tmp_path, monkeypatch):
    with podman_engine() as address:
        monkeypatch.setenv("DOCKER_HOST", address)
        load_tiny(tmp_path)
        with opened() as backend:
            assert backend.engine.is_podman
            # This Podman has no network to build on.
            backend.engine.has_bridge = False
            image = build(
                backend, tmp_path / "a", f"FROM {TINY}\nWORKDIR /app\nRUN <<END\necho 1 > built\nEND\n"
            )
            checked = build(backend, tmp_path / "c", f"FROM {TINY}\nHEALTHCHECK CMD up\n")
            assert checked.health.argv == ("/bin/sh", "-c", "up")
            with pytest.raises(BuildError, match=r"(?s)Dockerfile:2: RUN.*exit code 3.*oh no"):
                build(backend, tmp_path / "b", f"FROM {TINY}\nRUN echo oh no; exit 3\n")
            agent = backend.start(SandboxSpec(image), [Member("/app/given", b"2\n")])
            assert sh(agent, ["sh", "-c", "cat built given - | tee all"], stdin=b"3") == "1\n2\n3"
            assert not agent.busy()
            assert run(agent, ["sh", "-c", "setsid sleep 1000 & sleep 1000"], timeout=0.2).timed_out
            assert not agent.busy()
            assert run(agent, ["true"], user="nobody-at-all").code == 126
            assert run(agent, ["true"], cwd="/no-such-place").code == 127
            with broken_runtime(), pytest.raises(SandboxError, match=r"start a command.*out of order"):
                run(agent, ["true"])
            sh(agent, ["sh", "-c", "ln -s /etc/passwd link; sleep 1000 &"])
            assert fetch(agent, "/app/link")["link"][0].issym()
            assert agent.busy()
            assert "/app/all" in [change.path for change in agent.changes()]
            verifier = backend.start(SandboxSpec(agent.snapshot(keep_running=False)))
            assert fetch(verifier, "/app/all")["all"][1] == b"1\n2\n3"
        with opened() as other:
            assert things_of(other.engine, owner_of(backend)) == []
