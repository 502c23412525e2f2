"""What a compose file may ask for. Nothing here is started."""

import json
import re

import pytest

from runner.common.errors import InputError, MachineError
from runner.sandbox.compose import checks
from runner.sandbox.compose.reader import read_model
from runner.sandbox.protocol import BackendOptions, Compose, Resources
from tests.support.advice import raises_advised
from tests.support.bundles import write_files


@pytest.fixture
def saved(tmp_path):
    """Saves a compose file in a bundle, beside which lies the folder `outside`."""
    files = {"task/task.toml": "", "task/environment/Dockerfile": "FROM a", "outside/Dockerfile": "FROM a"}
    write_files(tmp_path, {**files, "outside/env": "A=1"})
    (tmp_path / "task/environment/link").symlink_to(tmp_path / "outside")

    def save(content):
        file = tmp_path / "task/environment/docker-compose.yaml"
        file.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return file

    return save


def check(file, variables, options):
    compose = Compose(file, variables, root=file.parents[1])
    checks.check_model(compose, read_model(compose, Resources()), options)


def main_source(file, variables):
    return checks.main_source(Compose(file, variables))


def side(**settings):
    return {"services": {"side": {"image": "a", **settings}}}


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (side(privileged=True), "services.side.privileged"),
        (side(privileged="${YES}"), "services.side.privileged"),
        (
            {"services": {"a": {"image": "a", "privileged": True}, "side": {"extends": "a"}}},
            "side.privileged",
        ),
        (side(cap_add=["NET_ADMIN"]), "cap_add"),
        (side(devices=["/dev/null:/dev/x"]), "devices"),
        (side(pid="host"), "pid: host"),
        (side(ipc="container:other"), "ipc: container:other"),
        (side(network_mode="host"), "network_mode: host"),
        (side(security_opt=["seccomp=unconfined"]), "security_opt"),
        (side(volumes=["../../outside:/x:ro"]), "volumes: "),
        (side(volumes=["./link:/x"]), "volumes: "),
        (side(env_file="../../outside/env"), "env_file"),
        (side(build="../../outside"), "build.context"),
        (
            {**side(volumes=["data:/x"]), "volumes": {"data": {"driver_opts": {"o": "bind", "device": "x"}}}},
            "volumes.data",
        ),
        ({**side(networks=["n"]), "networks": {"n": {"external": True}}}, "networks.n: external"),
        ({**side(secrets=["s"]), "secrets": {"s": {"file": "../../outside/env"}}}, "secrets.s.file"),
    ],
)
def test_a_hold_on_the_host_needs_the_flag(saved, model, named):
    with raises_advised(MachineError, match=f"{re.escape(named)}.*--allow-privileged"):
        check(saved(model), {"YES": "true"}, BackendOptions())
    check(saved(model), {"YES": "true"}, BackendOptions(allow_privileged=True))


def test_ordinary_settings_need_no_flag(saved):
    limits = {"resources": {"limits": {"cpus": "${CPUS}", "memory": "${MEMORY}"}}}
    model = side(
        volumes=["${CONTEXT_DIR}:/a", "../task.toml:/b", "/anonymous"], cap_drop=["ALL"], deploy=limits,
        network_mode="service:main", security_opt=["no-new-privileges:true"], privileged="${NO:-false}",
    )  # fmt: skip
    check(saved(model), {}, BackendOptions())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"services: [", "not valid YAML"),
        (b"\0\1\2", "not UTF-8"),
        (b"- main", "not a compose file"),
        ({"services": {"side": {}}}, "services.side: this needs an image or a build"),
        ({"services": ["main"]}, "services: this must be a mapping"),
        (side(command="echo 'a"), "side.command: a quote is never closed"),
        (side(user="${1}"), r"side.user: .* Write \$\$"),
        (side(environment=[{"A": "b"}]), "side.environment: .* put quotes round it"),
        (side(depends_on=["db"]), "side.depends_on: there is no service db"),
        (side(depends_on=["side"]), "side -> side is a circle"),
        (side(depends_on={"main": {"condition": "up"}}), "main.condition: this must be one of"),
        (side(healthcheck={"test": ["true"]}), "healthcheck.test: .*CMD-SHELL"),
        (side(healthcheck={"interval": 5}), "healthcheck.interval: '5' is not a duration"),
        (side(volumes=["data:/x"]), "side.volumes: data is not defined"),
        (side(volumes=["${UNSET}:/x"]), "Is a variable unset"),
        (side(extends="side"), "extending itself"),
        ({"include": ["docker-compose.yaml"]}, "including itself"),
        (side(image="${NEEDED:?set it}"), "NEEDED"),
        (side(build="nowhere"), "nowhere/Dockerfile, which does not exist"),
        (side(build={"dockerfile_inline": "FROM a"}), "dockerfile_inline is not supported"),
        (side(volumes=["${HOST_AGENT_LOGS_PATH}:/logs"]), "Use a named volume"),
        ({"services": {"main": {"profiles": ["later"]}}}, "leaves out the service main"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(saved, content, message):
    with pytest.raises(InputError, match=f"(?s)docker-compose.yaml.*{message}"):
        check(saved(content), {}, BackendOptions())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_image_of_main(saved, encoding):
    assert (
        main_source(saved("services:\r\n  main:\r\n    image: a:1\r\n".encode(encoding)), {}).reference
        == "a:1"
    )


def test_main_is_built_or_is_the_tasks_own(saved):
    assert main_source(saved({"services": {"main": {"image": "${MAIN_IMAGE_NAME}"}}}), {}) is None
    file = saved({"services": {"main": {"build": {"context": "${CONTEXT_DIR}", "args": ["A=${B}"]}}}})
    source = main_source(file, {"B": "$1"})
    assert (source.dockerfile, source.build_args) == (file.parent / "Dockerfile", (("A", "$1"),))


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (side(ports=["80:80"], restart="always"), "services.side.ports, services.side.restart,"),
        (side(privileged=True), "services.side.privileged,"),
        (side(build={"context": ".", "network": "host"}), "services.side.build.network,"),
        (side(deploy={"replicas": 2}), "services.side.deploy.replicas,"),
        (side(volumes=["./Dockerfile:/x"]), "services.side.volumes (a bind mount at /x),"),
        ({**side(volumes=["data:/x"]), "volumes": {"data": {"external": True}}}, "volumes.data.external,"),
        ({**side(networks=["n"]), "networks": {"n": None}}, "services.side.networks, networks,"),
    ],
)
def test_the_native_back_end_names_each_key_that_it_lacks(native, saved, model, named):
    with raises_advised(MachineError, match=f"has {re.escape(named)} which.*-e docker"):
        native.check_compose(Compose(saved(model)))


def test_no_back_end_passes_a_misspelt_key(backend, saved):
    with pytest.raises((InputError, MachineError), match=r"docker-compose\.yaml.*imgae"):
        backend.check_compose(Compose(saved(side(imgae="a"))))
