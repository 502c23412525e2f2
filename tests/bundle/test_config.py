"""Reading task.toml."""

import contextlib
from pathlib import Path

import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from runner.bundle.config import LONGEST_TIMEOUT, TaskConfig
from runner.bundle.load import load_task
from runner.bundle.read_config import model_in, parse_config
from runner.bundle.toml_lines import toml_line
from runner.common.errors import InputError
from runner.common.files import read_text
from tests.support.bundles import write_task


def parse(text):
    return parse_config(text, Path("task.toml"))


@pytest.mark.parametrize(
    ("keys", "attribute", "value"),
    [
        ('memory = "1.5g"', "memory_mb", 1536),
        ('memory = "2G"\nmemory_mb = 2048', "memory_mb", 2048),
        ('storage = "2049K"', "storage_mb", 2),
        ("memory = 5", "memory_mb", None),
        ('cpus = "0.5"', "cpus", 0.5),
        ('os = "Linux"', "os", "linux"),
        ("allow_internet = false", "baseline", "no-network"),
        ('allow_internet = false\nnetwork_mode = "public"', "baseline", "public"),
        ('network_mode = "none"', "baseline", "no-network"),
        ('network_mode = "allowlist"\nallowed_hosts = ["*.a.b", "::1"]', "allowed_hosts", ("*.a.b", "::1")),
    ],
)
def test_older_and_looser_spellings(keys, attribute, value):
    config, notices = parse(f'version = "1.0"\n[environment]\n{keys}')
    assert getattr(config.environment, attribute) == value
    assert not notices


def test_the_strategy_is_honoured_under_task():
    assert parse('[task]\nname = "a/b"\nmulti_step_reward_strategy = "final"')[0].strategy == "final"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = 1\na = 2", "task.toml:2: this is not valid TOML"),
        ("schema_version = 1.4", "task.toml:1: schema_version: it is 1.4. Make it text"),
        ("\n[agent]\ntimeout_sec = -1", "task.toml:3: agent.timeout_sec: it is -1, but it should be greater"),
        ("agent.timeout_sec = nan", "finite"),
        ("agent.timeout_sec = true", "must be a number"),
        ("agent.user = 1.5", "agent.user: it is 1.5"),
        ("[task]", "task.toml:1: task.name: this key is required"),
        ('task.name = "solo"', "org/name"),
        ('environment.network_mode = "No-Network"', "environment.network_mode: it is 'No-Network'"),
        ('environment.allowed_hosts = ["a.b"]', 'network_mode = "allowlist"'),
        ('agent = {network_mode = "allowlist", allowed_hosts = ["https://a.b"]}', "allowed_hosts[0]"),
        ('environment.memory = "2GB"', "'2GB' is not a size"),
        ('environment = {memory = "2G", memory_mb = 1}', "disagree"),
        ("[environment.env]\nA = 1", "task.toml:2: environment.env.A: it is 1"),
        ('[[environment.mcp_servers]]\nname = "a"', "needs a url"),
        ('verifier = {environment_mode = "shared", environment = {}}', "no environment of its own"),
        ('artifacts = ["/a/../b"]', "artifacts[0]"),
        ('artifacts = [{source = "/a", destination = "../b"}]', "destination"),
        ('[[steps]]\nname = "a"\n[[steps]]\nname = "../b"', "task.toml:4: steps[1].name"),
        ('steps = [{name = "é"}, {name = "E\\u0301"}]', "share the folder"),
        ('steps = [{name = "a", min_reward = {x = "high"}}]', "steps[0].min_reward.x: it is 'high'"),
        ("[[steps]]\n" * 201, "RUNNER_MAX_STEPS"),
        ("metadata.a = " + "[" * 70 + "]" * 70, "RUNNER_MAX_DEPTH"),
        ("metadata.a = " + "[" * 5000 + "]" * 5000, "RUNNER_MAX_DEPTH"),
        ("metadata.a = " + "9" * 5000, "not valid TOML"),
    ],
    ids=lambda value: value[:30],
)
def test_a_fault_is_named_with_its_line_and_key(text, message):
    with pytest.raises(InputError) as caught:
        parse(text)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("text", "fatal", "advice"),
    [
        ("agent.timeout_secs = 1", False, "Did you mean timeout_sec?"),
        ('[task]\nname = "a/b"\nartifacts = []', False, "at the top of the file"),
        ("colour = 1", False, "[metadata]"),
        ("verifier.allow_internet = true", False, "under [environment]"),
        ("verifier.restart_environment = false", False, ""),
        ("verifier.allow_internet = false", True, "under [environment]"),
        ('environment.netwrok_mode = "none"', True, "Did you mean network_mode?"),
        ('environment.Network = "none"', True, "Did you mean network_mode?"),
        ('network_mode = "none"', True, "under [environment]"),
        ('enviroment.network_mode = "none"', True, "Did you mean environment?"),
        ('verifier.enviroment_mode = "separate"', True, "Did you mean environment_mode?"),
        ('verifier.mode = "separate"', True, "environment_mode"),
        ('agent.usr = "ann"', True, "Did you mean user?"),
        ('steps = [{name = "a", agent = {allowed_host = []}}]', True, "Did you mean allowed_hosts?"),
    ],
)
def test_an_unknown_key_is_fatal_only_if_it_is_about_isolation(text, fatal, advice):
    (notice,) = parse(text)[1]
    assert notice.fatal is fatal
    assert advice in notice.fix
    assert notice.line == text.count("\n") + 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    text = '[task]\nname = "a/b"\ndescription = """é\nb"""\n'
    (tmp_path / "task.toml").write_text(text, encoding=encoding, newline="\r\n")
    assert parse(read_text(tmp_path / "task.toml")) == parse(text)


def test_lines_are_found_past_long_strings_and_in_repeated_tables():
    text = 'a = """\n[b]\n"""\n[[s]]\n[s.v]\nk = 1\n[[s]]\n[s.v]  # c\n"k" = 2\n'
    paths = [("b",), ("s", 0, "v", "k"), ("s", 1, "v", "k"), ("s", 1, "x")]
    assert [toml_line(text, path) for path in paths] == [None, 6, 9, 7]


SCALARS = st.sampled_from(
    ["", "a/b", "2G", "none", "allowlist", "/a", "\0", 0, 1, -1, 0.5, 1e999, True, [], {}]
)


def tables(model):
    """Tables with the model's own keys, and values of any type."""
    keys = {}
    for name, field in model.model_fields.items():
        inner = model_in(field.annotation)
        value = tables(inner) | SCALARS if inner else SCALARS
        keys[name] = value | st.lists(value, max_size=2)
    pairs = [st.tuples(st.just(name), value) for name, value in {**keys, "x": SCALARS}.items()]
    return st.lists(st.one_of(pairs), max_size=3).map(dict)


@given(tables(TaskConfig))
def test_any_table_loads_or_is_refused_by_name(document):
    try:
        config, _ = parse(tomli_w.dumps(document))
    except InputError as error:
        assert str(error).startswith("task.toml:")
    else:
        assert TaskConfig.model_validate(config.model_dump(exclude_none=True)) == config


@given(st.text("ab.=[]{}\"'\n ,1#\\", max_size=30))
def test_no_text_gives_a_traceback(text):
    with contextlib.suppress(InputError):
        assert all(1 <= notice.line <= text.count("\n") + 1 for notice in parse(text)[1] if notice.line)


def test_what_harbor_takes_for_no_value_is_none(tmp_path):
    settings = """\
        agent = {timeout_sec = inf, user = ""}
        verifier = {timeout_sec = inf, user = "", collect = [{command = "true", user = ""}]}
        [environment]
        cpus = 0
        memory_mb = 0
        storage_mb = 0
        docker_image = ""
        workdir = ""
        skills_dir = ""
        """
    task = load_task(write_task(tmp_path, {"task.toml": settings}))
    place, (step,) = task.environment, task.steps
    assert {place.cpus, place.memory_mb, place.storage_mb, place.image, place.workdir, place.skills_dir} == {
        None
    }
    assert {step.agent.timeout, step.agent.user, step.verifier.user, step.collect[0].user} == {None}
    assert step.verifier.timeout == LONGEST_TIMEOUT


def test_warnings_are_bounded_and_hide_no_isolation_key():
    _, notices = parse("".join(f"key{number} = 1\n" for number in range(500)) + 'netwrok_mode = "x"')
    assert len(notices) == 22
    assert [notice.line for notice in notices if notice.fatal] == [501]
    assert (notices[-1].line, notices[-1].message) == (21, "480 more keys are unknown.")
