"""Finding the engine."""

import hashlib
import json
import os
import socket
import ssl
import subprocess
import sys
from unittest.mock import Mock

import pytest

from runner.common.errors import MachineError
from runner.sandbox.docker.doctor import examine
from runner.sandbox.docker.engine.client import Engine
from runner.sandbox.docker.engine.endpoint import Endpoint, find_endpoint
from runner.sandbox.docker.plugin import DockerPlugin
from runner.sandbox.protocol import SandboxSpec
from tests.support.advice import raises_advised
from tests.support.bundles import write_files
from tests.support.engines import need_root_and, opened, short_folder, switchboard
from tests.support.sandboxes import sh


def use_context(monkeypatch, folder, address):
    key = hashlib.sha256(b"far").hexdigest()
    meta = json.dumps({"Name": "far", "Endpoints": {"docker": {"Host": address}}})
    write_files(folder, {"config.json": '{"currentContext": "far"}', f"contexts/meta/{key}/meta.json": meta})
    monkeypatch.setenv("DOCKER_CONFIG", str(folder))
    monkeypatch.delenv("DOCKER_HOST")
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
    return folder / "contexts" / "tls" / key / "docker"


def test_the_variable_wins_over_the_context(monkeypatch, tmp_path):
    use_context(monkeypatch, tmp_path, f"unix://{tmp_path}/context.sock")
    assert find_endpoint().address == f"unix://{tmp_path}/context.sock"
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/variable.sock")
    assert find_endpoint().address == f"unix://{tmp_path}/variable.sock"


def test_a_missing_context_is_named(monkeypatch, tmp_path):
    use_context(monkeypatch, tmp_path, f"unix://{tmp_path}/context.sock")
    monkeypatch.setenv("DOCKER_CONTEXT", "gone")
    with pytest.raises(MachineError, match="context 'gone' is missing"):
        find_endpoint()
    assert not DockerPlugin().is_usable()


def test_with_no_socket_the_sdk_is_not_imported(tmp_path):
    source = "import sys, runner.sandbox.backends as b; "
    source += "print(b.PLUGINS['docker'].is_usable(), 'docker' in sys.modules)"
    env = {**os.environ, "DOCKER_HOST": f"unix://{tmp_path}/none.sock"}
    assert subprocess.check_output([sys.executable, "-c", source], env=env, text=True) == "False False\n"


def test_the_back_end_imports_nothing_that_only_linux_has():
    source = (
        "import sys, runner.sandbox.docker.backend; print([m for m in sys.modules if 'sandbox.native' in m])"
    )
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "[]\n"


@pytest.mark.parametrize(
    ("state", "cause"), [("absent", "no such socket"), ("dead", "refused"), ("hung", "seems to hang")]
)
def test_an_engine_that_does_not_answer_is_named_with_the_fix(monkeypatch, state, cause):
    with short_folder() as folder, socket.socket(socket.AF_UNIX) as listener:
        if state != "absent":
            listener.bind(f"{folder}/docker.sock")
        if state == "hung":
            listener.listen()
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/docker.sock")
        monkeypatch.setenv("RUNNER_MAX_ENGINE_SECONDS", "1")
        with raises_advised(MachineError, match=f"{folder}/docker.sock.*{cause}.*-e native"):
            opened()
        ((what, ok, _, _, alternative),) = examine()
        assert (what, ok, alternative) == ("engine", False, "native")


def test_an_engine_for_windows_containers_is_refused_and_disconnected(monkeypatch, tmp_path):
    monkeypatch.setattr(Engine, "call", lambda *_: {"ApiVersion": "1.41", "Os": "windows"})
    monkeypatch.setattr(Engine, "close", close := Mock())
    with pytest.raises(MachineError, match="Switch it to Linux containers"):
        Engine(Endpoint(f"unix://{tmp_path}/none.sock"))
    close.assert_called_once()


def test_a_malformed_address_is_named(monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "gopher://")
    with pytest.raises(MachineError, match="Check DOCKER_HOST"):
        opened()


def test_the_doctor_describes_a_real_engine(docker):
    assert DockerPlugin().is_usable()
    rows = {what: (ok, detail) for what, ok, detail, *_ in examine()}
    assert rows["engine"][0] and docker.engine.version["Version"] in rows["engine"][1]
    assert rows["compose"][0] == docker.abilities.compose


def test_a_context_leads_to_a_remote_engine_over_tls(tiny, monkeypatch, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "cert.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=engine"
    more = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*make.split(), *more], check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    context.load_cert_chain(certificate, key)
    context.verify_mode = ssl.CERT_REQUIRED
    # As Docker does, take the end of the connection for the end of the input.
    context.options |= ssl.OP_IGNORE_UNEXPECTED_EOF
    listener = context.wrap_socket(socket.create_server(("127.0.0.1", 0)), server_side=True)
    with switchboard(listener, f"tcp://127.0.0.1:{listener.getsockname()[1]}") as board:
        files = {
            "ca.pem": certificate.read_bytes(),
            "cert.pem": certificate.read_bytes(),
            "key.pem": key.read_bytes(),
        }
        write_files(use_context(monkeypatch, tmp_path / "config", board.address), files)
        with opened() as backend:
            sandbox = backend.start(SandboxSpec(tiny))
            assert sh(sandbox, ["wc", "-c"], stdin=bytes(300_000)) == "300000"
            assert len(sh(sandbox, ["seq", "100000"]).split()) == 100_000


def test_an_engine_over_ssh(tiny, monkeypatch, tmp_path):
    need_root_and("ssh", "sshd")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True)
    # The server speaks on the client's pipes, so it has no port. It wants a folder in /run.
    server = "mount -t tmpfs tmpfs /run; mkdir -m 755 /run/sshd; exec /usr/sbin/sshd -i"
    files = {
        "server": f"""\
            HostKey {tmp_path}/key
            AuthorizedKeysFile {tmp_path}/key.pub
            StrictModes no
            UsePAM yes
            """,
        "client": f"""\
            ProxyCommand unshare --mount sh -ec '{server} -f {tmp_path}/server'
            IdentityFile {tmp_path}/key
            IdentitiesOnly yes
            StrictHostKeyChecking no
            UserKnownHostsFile {tmp_path}/known
            """,
        "bin/ssh": f'#!/bin/sh\nexec /usr/bin/ssh -F {tmp_path}/client "$@"\n',
    }
    (write_files(tmp_path, files) / "bin/ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("DOCKER_HOST", os.environ["DOCKER_HOST"].replace("unix://", "ssh://root@far"))
    with opened() as backend:
        assert sh(backend.start(SandboxSpec(tiny)), ["wc", "-c"], stdin=bytes(300_000)) == "300000"
    (tmp_path / "server").write_text("Nonsense\n")
    with pytest.raises(MachineError, match=r"(?s)ssh://root@far.* cannot be reached"):
        opened()
