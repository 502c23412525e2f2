import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.common.errors import InputError
from runner.job.job_file import read_job_files
from runner.job.planning import plan_job
from runner.job.selection import select_tasks
from runner.job.settings import agent_specs, job_settings, parse_seeds
from runner.records.plan import Plan, PlannedTask
from runner.records.trial import now
from tests.support.bundles import write_task
from tests.support.tables import write_table_task


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 5)), min_size=1))
def test_seeds_are_their_ranges_each_once(ranges):
    seeds = parse_seeds(", ".join(f"{low}-{low + more}" if more else str(low) for low, more in ranges))
    assert sorted(seeds) == sorted({seed for low, more in ranges for seed in range(low, low + more + 1)})


@pytest.mark.parametrize("text", ["", "a", "4-1", "-1", "1,,2", "1.5", "0-999999999999"])
def test_bad_seeds(text):
    with pytest.raises(InputError, match="--seeds"):
        parse_seeds(text)


def test_each_model_may_have_its_own_base_url():
    def urls(models, base_url):
        return [one["base_url"] for one in agent_specs([], models, base_url=base_url)]

    assert urls(["p/a", "p/b"], "http://x") == ["http://x", "http://x"]
    assert urls(["p/a", "p/b", "p/c"], ["http://x", "", "http://y"]) == ["http://x", None, "http://y"]
    for models in (["p/a"], ["p/a", "p/a"], ["p/a", "p/b", "p/c"]):
        with pytest.raises(InputError, match="base URLs"):
            urls(models, ["http://x", "http://y"])


def test_scripts_take_no_model():
    specs = agent_specs(["oracle", "codex"], ["p/a", "p/b"])
    assert [(one["name"], one.get("model")) for one in specs] == [
        ("oracle", None),
        ("codex", "p/a"),
        ("codex", "p/b"),
    ]


@pytest.mark.parametrize(
    "agent", [{"base_url": "http://me:hunter22@host/v1"}, {"options": {"api_key": "hunter22"}}]
)
def test_a_key_is_refused_where_it_would_be_saved(agent):
    with pytest.raises(InputError, match="credential") as refusal:
        job_settings({"agents": [agent]})
    assert "hunter22" not in str(refusal.value)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=4), st.integers(1, 3), st.integers(1, 7))
def test_shards_split_the_plan_and_keep_agents_together(seed_counts, attempts, parts):
    tasks = [
        PlannedTask(name=str(n), path="", digest="", seeds=list(range(k))) for n, k in enumerate(seed_counts)
    ]
    whole = Plan(id="", started_at=now(), tasks=tasks, agents=["x", "y"], attempts=attempts)
    shards = [whole.model_copy(update={"shard": (part + 1, parts)}) for part in range(parts)]
    assert sorted(slot for shard in shards for slot in shard.slots()) == sorted(set(whole.slots()))
    for shard in shards:
        slots = list(shard.slots())
        assert [slot.agent for slot in slots] == ["x", "y"] * (shard.size() // 2)
        assert [slot.attempt for slot in slots] == sorted(slot.attempt for slot in slots)


def test_identity_follows_content_and_settings_and_not_places(tmp_path):
    def identity(folder, files=None, **values):
        work = plan_job(job_settings({"paths": [write_task(tmp_path / folder, files)], **values}), bool)
        return work.spec(next(work.plan.slots())).identity

    first = identity("a/task")
    assert identity("b/task", parallel=9) == first
    others = [
        identity("c/task", {"instruction.md": "Other."}),
        identity("a/task", seeds=[1]),
        identity("a/task", agents=[{"name": "nop"}]),
        identity("a/task", trial={"verifier_mode": "shared"}),
    ]
    assert len({first, *others}) == 5


def test_a_job_file_and_the_keys_that_it_has_in_vain(tmp_path):
    for name in ("one", "two", "three"):
        write_task(tmp_path / "set" / name)
    (tmp_path / "job.yaml").write_text(
        f"n_attempts: 3\nquiet: true\nenvironment: {{override_cpus: 1, delete: false}}\n"
        f"agents: [{{name: nop, skills: [x]}}]\n"
        f"datasets: [{{path: {tmp_path}/set, task_names: ['t*'], n_tasks: 1}}]"
    )
    (tmp_path / "more.json").write_text('{"n_attempts": 2}')
    values, warnings = read_job_files([tmp_path / "job.yaml", tmp_path / "more.json"])
    settings = job_settings(values)
    assert (settings.attempts, settings.trial.override_cpus, settings.agents[0].name) == (2, 1, "nop")
    assert [path.name for path in settings.paths] == ["three"]
    assert [warning.split()[3] for warning in warnings] == ["quiet", "environment.delete", "agents[0].skills"]


@pytest.mark.parametrize("text", ["[]", "n_attempts: 0", "agents: oracle", "datasets: [{name: bench}]"])
def test_a_bad_job_file_is_named(tmp_path, text):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(InputError, match=r"job\.yaml"):
        read_job_files([tmp_path / "job.yaml"])


@pytest.mark.parametrize("name", ["2026-12-28", "1.10", "007", "no", "12:30"])
def test_a_job_file_is_read_as_it_was_meant(tmp_path, monkeypatch, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_table_task(tmp_path / "quiz")
    (tmp_path / "job.yaml").write_text(
        f"job_name: {name}\njobs_dir: ~/jobs\ndatasets: [{{path: ~/quiz, task_names: [cube]}}]\n"
        "agents: [{model_name: openai/m, kwargs: {temperature: 1e-2, user: 2026-12-28, stop: '1e3'}}]"
    )
    settings = job_settings(read_job_files([tmp_path / "job.yaml"])[0])
    assert (settings.job_name, settings.jobs_dir) == (name, tmp_path / "jobs")
    assert settings.agents[0].options == {"temperature": 0.01, "user": "2026-12-28", "stop": "1e3"}
    assert list(select_tasks(settings)) == ["local/quiz/cube"]


def test_a_number_with_leading_zeros_is_decimal(tmp_path):
    (tmp_path / "job.yaml").write_text(
        "n_attempts: 010\nagents: [{model_name: openai/m, kwargs: {a: 08, b: -010, c: '010', d: 0x10}}]"
    )
    settings = job_settings(read_job_files([tmp_path / "job.yaml"])[0])
    assert settings.attempts == 10
    assert settings.agents[0].options == {"a": "08", "b": -10, "c": "010", "d": 16}


def test_a_wrong_setting_is_worded_as_in_other_files_and_no_text_is_quoted():
    with pytest.raises(InputError) as refusal:
        job_settings({"agents": [{"options": "api_key=hunter22"}], "attempts": 0})
    assert str(refusal.value).splitlines() == [
        "--ak: it is text. Make it a table of keys and values.",
        "--n-attempts: it is 0, but it should be greater than or equal to 1.",
    ]
