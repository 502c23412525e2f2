"""From a folder to a task: what each step resolves to, and what is refused."""

import os
import pickle
import subprocess
import sys

import pytest

from runner.bundle.load import load_task
from runner.bundle.notices import BundleError
from runner.bundle.task import Network
from runner.common.errors import InputError
from tests.support.bundles import DOCKERFILE, OFFLINE, write_files, write_task

STEPS = {"instruction.md": None, "steps/a/instruction.md": "First.\n", "steps/b/instruction.md": "Second.\n"}
OUTPUTS = "outputs: [{path: /app/answer.txt}]\n"
COMPOSE = {"environment/docker-compose.yaml": "services: {}\n"}


@pytest.fixture
def load(tmp_path):
    return lambda files=None: load_task(write_task(tmp_path / "tasks/demo", files))


def test_a_plain_bundle_has_one_step_named_main(load):
    task = load({"task.toml": ""})
    (step,) = task.steps
    assert (task.name, step.name, task.multi_step, task.seeded) == ("demo", "main", False, False)
    assert (step.tests, step.solution) == ((task.path / "tests",), task.path / "solution")
    assert (step.agent.timeout, step.verifier.timeout, step.agent.network) == (None, 600, Network("public"))
    assert (task.environment.context, task.environment.hidden) == (task.path / "environment", ())
    assert not task.warnings


def test_a_task_pickles_with_its_digest(load):
    task = load({"record.yaml": OUTPUTS})
    digest = task.digest
    (task.path / "instruction.md").write_text("Changed.")
    copy = pickle.loads(pickle.dumps(task))
    assert (copy, copy.digest) == (task, digest)
    assert str(pickle.loads(pickle.dumps(BundleError("why", task.path)))) == "why"


def test_steps_fall_back_to_the_task(load):
    settings = """\
        artifacts = ["/all"]
        [agent]
        timeout_sec = 10
        user = "ann"
        network_mode = "allowlist"
        allowed_hosts = ["Example.com"]
        [verifier]
        timeout_sec = 20
        env = {A = "task", B = "task"}
        collect = [{command = "one"}]
        [environment]
        network_mode = "none"
        [[steps]]
        name = "a"
        min_reward = {x = 1}
        artifacts = [{source = "/own"}]
        agent = {timeout_sec = 1, user = 0, network_mode = "public"}
        verifier = {timeout_sec = 2, env = {B = "step"}, collect = [{command = "two", user = 7}]}
        [[steps]]
        name = "b"
        """
    own = dict.fromkeys(
        ("steps/a/tests/x", "steps/a/solution/solve.sh", "steps/a/workdir/setup.sh"), "true\n"
    )
    record = "metrics: [{name: x, weight: 0.5, step: a}, {name: y, weight: 0.5}]\n"
    task = load({**STEPS, **own, "task.toml": settings, "record.yaml": record})
    a, b = task.steps
    assert (a.agent.timeout, a.agent.user, a.agent.network) == (1, "0", Network("public"))
    assert (b.agent.timeout, b.agent.user, b.agent.network) == (
        10,
        "ann",
        Network("allowlist", ("example.com",)),
    )
    assert (a.verifier.timeout, b.verifier.timeout, b.verifier.network) == (2, 600, Network("no-network"))
    assert a.verifier.env == {"A": "task", "B": "step"}
    assert [(hook.command, hook.user) for hook in a.collect] == [("one", None), ("two", "7")]
    assert [artifact.source for artifact in a.artifacts] == ["/all", "/own"]
    assert a.tests == (task.path / "tests", task.path / "steps/a/tests")
    assert (a.solution, b.solution) == (task.path / "steps/a/solution", task.path / "solution")
    assert (a.setup, b.setup, b.workdir) == (task.path / "steps/a/workdir/setup.sh", None, None)
    assert (a.min_reward, b.min_reward) == ({"x": 1}, None)
    assert [[metric.name for metric in step.metrics] for step in task.steps] == [["x"], ["y"]]


@pytest.mark.parametrize(
    ("files", "declared", "mode"),
    [
        ({}, None, "snapshot"),
        ({"record.yaml": OUTPUTS}, None, "separate"),
        (COMPOSE, None, "shared"),
        ({**COMPOSE, "record.yaml": OUTPUTS}, None, "separate"),
        ({"environment/Dockerfile": DOCKERFILE + "volume /data\n"}, None, "shared"),
        ({"environment/Dockerfile": DOCKERFILE + "RUN <<E\nVOLUME /data\nE\n"}, None, "snapshot"),
        ({"task.toml": "[verifier.environment]\n"}, "separate", "separate"),
        ({"task.toml": 'verifier.environment_mode = "shared"', "record.yaml": OUTPUTS}, "shared", "shared"),
    ],
)
def test_the_verifier_mode(load, files, declared, mode):
    verifier = load(files).steps[0].verifier
    assert (verifier.declared_mode, verifier.mode) == (declared, mode)


def test_a_generator_cannot_go_with_shared_mode(load):
    task = load({"seed/generate.sh": "true\n"})
    assert task.seeded and task.verifier_mode(task.steps[0]) == "snapshot"
    with pytest.raises(InputError, match="seed/"):
        task.verifier_mode(task.steps[0], "shared")


@pytest.mark.parametrize(
    ("line", "seeded"), [("ARG A=1 SEED=0", True), ("ARG SEEDS", False), ("#ARG SEED", False)]
)
def test_arg_seed(load, line, seeded):
    assert load({"environment/Dockerfile": DOCKERFILE + line}).seeded is seeded


def test_a_separate_verifiers_image(load):
    settings = OFFLINE + '[verifier.environment]\ncpus = 3\n[[steps]]\nname = "a"\n[[steps]]\nname = "b"\n'
    task = load({**STEPS, "task.toml": settings, "steps/a/tests/Dockerfile": DOCKERFILE})
    a, b = (step.verifier.separate for step in task.steps)
    assert (a.holds_tests, a.environment.context) == (True, task.path / "steps/a/tests")
    assert (b.holds_tests, b.environment.dockerfile) == (False, task.environment.dockerfile)
    assert (b.environment.cpus, b.network) == (3, Network("public"))


def test_a_verifier_image_needs_no_tests_folder(load):
    task = load({"task.toml": 'verifier.environment.docker_image = "v:1"', "tests/test.sh": None})
    assert task.steps[0].verifier.separate.environment.image == "v:1"


def test_a_prebuilt_image_wins_and_plain_files_go_to_the_workdir(load):
    files = {"task.toml": 'environment.docker_image = "a:1"', "environment/a.txt": "a"}
    task = load({**files, "environment/Dockerfile": None})
    assert task.environment.workdir_files == task.path / "environment"
    environment = load(files).environment
    assert (environment.image, environment.dockerfile, environment.workdir_files) == ("a:1", None, None)


def test_a_dockerfile_at_the_top_cannot_see_the_answers(load):
    task = load({"environment/Dockerfile": None, "Dockerfile": DOCKERFILE})
    assert task.environment.context == task.path
    assert {"tests", "solution", "steps", "traps", "seed", "record.yaml"} < set(task.environment.hidden)


def test_the_prompt_loses_its_canary_and_gains_the_conventions(load, tmp_path):
    write_files(tmp_path, {"tasks/CONVENTIONS.md": "# canary\nShared.\n"})
    text = b"\xef\xbb\xbf\r\n<!-- CANARY 1 -->\r\n# canary 2\r\n\r\n# Title\r\n# canary stays\r\n"
    assert load({"instruction.md": text}).steps[0].prompt == "# Title\n# canary stays\n\nShared.\n"
    assert load({"CONVENTIONS.md": "Own.\n"}).steps[0].prompt.endswith("txt.\n\nOwn.\n")


def test_uses_come_from_the_suite_and_then_the_package(load, tmp_path):
    write_files(tmp_path, {"verifiers/portfolio/a.py": ""})
    task = load({"record.yaml": "uses: [verifiers/portfolio/, oracles/portfolio]"})
    assert task.uses["verifiers/portfolio"] == tmp_path / "verifiers/portfolio"
    assert list(task.oracle_uses) == ["oracles/portfolio"]
    assert not task.uses["oracles/portfolio"].is_relative_to(tmp_path)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"task.toml": None}, "task.toml is missing"),
        ({"instruction.md": None}, "instruction.md: this file is missing"),
        ({"instruction.md": None, "instruction.md/a": ""}, "instruction.md is not a regular file"),
        ({"instruction.md": b"caf\xe9"}, "instruction.md:1: this is not UTF-8"),
        ({"instruction.md": "a" * (1 << 20) + "a"}, "RUNNER_MAX_FILE_BYTES"),
        ({"tests/test.sh": None}, "tests/test.sh: this file is missing"),
        ({"environment/Dockerfile": None}, "no image"),
        ({"tests/test.sh": b"#!/bin/bash\ntrue\r\n"}, "test.sh:2: this script has CRLF"),
        (
            {"solution/solve.sh": b"\xef\xbb\xbf#!/bin/bash\n"},
            "solve.sh:1: this script has a byte order mark",
        ),
        ({"traps/a/solve.sh": b"true\r\n"}, "traps/a/solve.sh:1: this script has CRLF"),
        ({"seed/generate.sh": b"true\rtrue\r"}, "generate.sh:1: this script has CR line"),
        ({**STEPS, "task.toml": 'steps = [{name = "a"}]', "steps/a/solution/a": ""}, "a/solution/solve.sh"),
        ({"record.yaml": "uses: [verifiers/absent]"}, "record.yaml: uses: verifiers/absent is neither"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_file(load, files, message):
    with pytest.raises(BundleError, match=message):
        load(files)


def test_crlf_inside_a_here_document_is_the_scripts_own_business(load):
    assert load({"solution/solve.sh": b"cat > a.bat <<E\nrem\r\nE\n"}).steps[0].solution


@pytest.mark.parametrize(
    "name",
    ["instruction.md", "record.yaml", "CONVENTIONS.md", "tests/a", "solution/b/c", "seed/a", "traps/a/b"],
)
def test_a_link_out_of_the_bundle_is_refused(tmp_path, name):
    (tmp_path / "outside").write_text("title: mine\n")
    folder = write_task(tmp_path / "t", {"seed/generate.sh": "true", "traps/a/solve.sh": "true", name: ""})
    (folder / name).unlink()
    (folder / name).symlink_to(tmp_path / "outside")
    with pytest.raises(BundleError, match=f"{name} is a link that leaves"):
        load_task(folder)


def test_a_link_is_followed_to_the_links_behind_it(tmp_path):
    folder = write_task(tmp_path / "t", {"environment/data/a": ""})
    (folder / "environment/data/out").symlink_to(tmp_path)
    load_task(folder)  # The build copies a link as a link.
    (folder / "tests/data").symlink_to("../environment/data")
    with pytest.raises(BundleError, match="out is a link that leaves"):
        load_task(folder)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (os.mkfifo, "pipe"),
        (lambda path: path.symlink_to("."), "a folder that holds it"),
        (lambda path: path.symlink_to("odd"), "leads nowhere"),
    ],
)
def test_what_cannot_be_copied_is_refused_unless_it_is_ignored(tmp_path, make, message):
    make(write_task(tmp_path) / "tests/odd")
    with pytest.raises(BundleError, match=message):
        load_task(tmp_path)
    load_task(write_files(tmp_path, {"tests/.harborignore": "odd\n"}))


def test_a_plain_bundle_loads_without_the_libraries_that_it_does_not_need(tmp_path):
    code = "import sys; from runner.bundle.load import load_task; load_task(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, write_task(tmp_path)], text=True).split()
    assert not {"yaml", "pathspec"} & set(modules)
