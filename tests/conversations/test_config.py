import importlib.util
import os

import pytest

from runner.agents.agent_file.load import load_agent
from runner.conversations.suite import load_suite
from tests.support.needs import need_claude_sdk

ANTHROPIC = {"provider": "anthropic", "name": "claude-sonnet-4-6", "api_key": "a-secret-key"}
NUMERIC = {"metric": "numeric"}
LOOSE = {"metric": "equality", "strip_punctuation": True}


def turn(**keys):
    return {"test_cases": [{"name": "c", "turns": [{"input": "a"}, {"input": "b", **keys}]}]}


def subagent(**keys):
    return {"claude": {"agents": {"s": {"description": "d", "prompt": "p", **keys}}}}


def argument(matcher):
    return turn(expected_tools=["x", {"name": "t", "args": {"a": matcher}}])


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"name": " "}, "name: this must not be blank"),
        ({"model": None}, "model: this key is required. Add it."),
        ({"modle": 1}, "modle: this key is unknown. Did you mean model?"),
        ({"observability": {}}, "'observability' is not supported"),
        ({"model": {**ANTHROPIC, "temperature": 3}}, "temperature: it is 3, but it should be less than"),
        ({"model": {"provider": "openai", "name": "m"}}, "OPENAI_API_KEY is not set"),
        (
            {"model": {**ANTHROPIC, "api_key": "", "auth_provider": "custom"}},
            "ANTHROPIC_AUTH_TOKEN is not set",
        ),
        ({"instructions": {"inline": "a", "file": "b"}}, "exactly one of"),
        ({"instructions": {"file": "no.md"}}, "instructions.file: file not found"),
        ({"instructions": "${NOT_SET}"}, "instructions: Environment variable 'NOT_SET' not found"),
        ({"tools": [{"name": "x", "type": "mcp"}]}, "tools.x: tool type 'mcp' is not supported"),
        ({"tools": [{"name": "x"}]}, "tools.x: no function 'x' in tools.py or tools/*.py"),
        ({"tools": [{"name": "x", "file": "no.py"}]}, "tools.x: file not found"),
        ({"tools": [{"name": "add"}] * 2}, "two tools have this name"),
        ({"evaluations": {"metrics": []}}, "evaluations.metrics"),
        ({"evaluations": {"metrics": [{"metric": "bleu"}]}}, "'bleu' is not supported"),
        ({"evaluations": {"metrics": [{"type": "geval"}]}}, "'geval' is not supported"),
        ({"evaluations": {"metrics": [NUMERIC] * 2}}, "two metrics are named 'numeric'"),
        ({"execution": {"llm_timeout": 0}}, "execution.llm_timeout"),
        ({"test_cases": []}, "there are no test cases"),
        ({"test_cases_file": "c.yaml"}, "Cannot specify both 'test_cases' and 'test_cases_file'"),
        ({"test_cases": None, "test_cases_file": "c.yaml"}, "test_cases_file not found at"),
        (
            {"test_cases": [{"input": "a", "turns": [{"input": "b"}]}]},
            "test_cases[0] has both 'turns' and 'input'",
        ),
        ({"test_cases": [{"input": "a", "document": {"table": 3}}]}, "document.table"),
        ({"test_cases": ["hello"]}, "test_cases[0]: it is text. Make it a table"),
        (turn(hint=1), "goes under 'turn_config'"),
        (turn(turn_program="1", turn_config={"turn_program": "2"}), "turns[1] has both 'turn_program'"),
        (turn(files=[{"path": "a.pdf", "type": "pdf"}]), "'pdf' is not supported"),
        (
            turn(expected_tools=[{"name": "t", "count": True}]),
            "expected_tools[0].count: this must be a number",
        ),
        (turn(evaluations=[{**NUMERIC, "absolute_tolerance": -1}]), "absolute_tolerance"),
        (turn(evaluations=[{**NUMERIC, "case_insensitive": True}]), "does not apply"),
        (
            turn(evaluations=[{"type": "code", "grader": "no.pe:f"}]),
            "grader 'no.pe:f': cannot import 'no.pe'",
        ),
        (
            argument({"regex": "("}),
            "case 'c': test_cases[0].turns[1].expected_tools[1].args.a.regex: invalid regex",
        ),
        (argument({"fuzzy": 5}), "args.a.fuzzy: this must be a string"),
        (argument({"fuzzy": "a", "regex": "b"}), "only key"),
        ({"claude": {"subagents": None}}, "claude.subagents is no longer supported; remove this block."),
        ({"claude": {"permission_mode": "acceptAll"}}, "i_understand_this_is_unsafe: this must be true"),
        (
            {"model": ANTHROPIC, "claude": {"backend": "api", "web_search": True}},
            "cannot provide claude.web_search",
        ),
        ({"model": {**ANTHROPIC, "name": "x"}, "claude": {"max_budget_usd": 1}}, "price of x is not known"),
        (subagent(description=" "), "claude.agents.s.description: subagent requires description"),
        (subagent(prompt_file="p.md"), "prompt and prompt_file are mutually exclusive"),
        (subagent(prompt=None), "subagent requires either prompt or prompt_file"),
        (subagent(prompt=None, prompt_file="p.md"), "prompt_file not found: /"),
        (subagent(prompt=" "), "subagent prompt must be non-empty"),
        (subagent(model="claude-opus-4-6"), "model must be one of sonnet, opus, haiku, inherit"),
    ],
)
def test_each_fault_is_named(project, keys, said):
    assert said in project.refusal(**keys)


@pytest.mark.parametrize("nothing", ["", "# later"])
def test_a_ground_truth_that_was_never_filled_in_is_refused(project, nothing):
    raw = f"test_cases:\n- input: a\n  ground_truth: {nothing}\n"
    assert "ground_truth: this must not be blank" in project.refusal(raw, test_cases=None)


@pytest.mark.parametrize(
    "written", ["ground_truth:", "expected_tools:", "evaluations:", "expected_tools:\n  - name: t\n    args:"]
)
def test_a_check_that_is_null_loads_with_a_warning(project, written):
    suite = project.load(f"test_cases:\n- input: a\n  {written} null\n", test_cases=None)
    assert f"'{written.split()[-1].strip(':')}' has no value" in " ".join(suite.warnings)


def test_nulls_in_a_json_file_are_warned_of_once(project):
    turn = '{"input": "a", "ground_truth": null}'
    project.file("c.json", f'[{{"turns": [{turn}, {turn}]}}]')
    (warning,) = project.load(test_cases=None, test_cases_file="c.json").warnings
    assert "'ground_truth' has no value" in warning


def test_faults_come_together(project):
    said = project.refusal(
        name=None,
        model={"provider": "openai", "name": "m"},
        tools=[{"name": "x"}],
        test_cases=[{"input": "a", "turns": [{"input": " ", "x": 1}]}, {}],
    )
    assert "has 7 problems" in said and len(said.splitlines()) == 8


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        (subagent(tools=["Raed"]), "'Raed' is not a function tool of this agent"),
        (subagent(model="haiku"), "haiku means m"),
        ({"claude": {"web_search": True}}, "claude.web_search is ignored"),
        (turn(ground_truth="5"), "no metric checks ground_truth"),
        (turn(ground_truth="yes", evaluations=[NUMERIC]), "c, turn 2: ground_truth is not a number"),
        (
            turn(ground_truth="0.5", evaluations=[{**NUMERIC, "absolute_tolerance": 0.5}]),
            "the reply 0 passes",
        ),
        (turn(ground_truth="5", evaluations=[{**NUMERIC, "threshold": 0}]), "is 0, so any reply passes"),
        (turn(ground_truth="?", evaluations=[LOOSE]), "an empty reply passes"),
        (turn(ground_truth="15", evaluations=[LOOSE]), "-1.5 equals 15"),
        (turn(expected_tools=[]), "an empty expected_tools checks nothing"),
        (turn(evaluations=[NUMERIC]), "c, turn 2: there is no ground_truth, so 'numeric' does not run"),
        ({"test_cases": [{"input": "a", "evaluations": [NUMERIC]}]}, "there is no ground_truth"),
    ],
)
def test_warnings(project, keys, said):
    (warning,) = project.load(**keys).warnings
    assert said in warning


def test_a_grader_that_displaces_its_namesake_is_a_warning(project):
    for module in ("tone", "facts"):
        project.file(f"{module}.py", "def grade(context): return True")
    tone, facts = ({"type": "code", "grader": f"{module}:grade"} for module in ("tone", "facts"))
    (warning,) = project.load(evaluations={"metrics": [tone]}, **turn(evaluations=[facts])).warnings
    assert "turn 2: facts:grade replaces tone:grade" in warning
    for own in ({**facts, "name": "facts"}, {**tone, "threshold": 1}):
        assert not project.load(evaluations={"metrics": [tone]}, **turn(evaluations=[own])).warnings


def test_a_setting_that_the_sdk_cannot_use_is_a_warning(project):
    need_claude_sdk()
    (warning,) = project.load(model={**ANTHROPIC, "top_p": 1}, claude={"backend": "sdk"}).warnings
    assert "Unused: top_p" in warning


def test_the_sdk_is_used_only_when_needed(project, monkeypatch):
    need_claude_sdk()
    assert project.load(model=ANTHROPIC, **subagent()).route == "api"
    assert project.load(model=ANTHROPIC, **subagent(tools=["Read"])).route == "sdk"
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "task-bundle-runner[claude]" in project.refusal(model=ANTHROPIC, **subagent(tools=["Read"]))


def test_yaml_means_what_was_written(project):
    raw = """
test_cases:  # ${NOT_SET}
  - &first {input: 2009, ground_truth: 0.10, document: "${NOT_SET}"}
  - {<<: *first, ground_truth: yes, evaluations: [{metric: numeric, absolute_tolerance: 1e-6}]}
  - input: "$${HOME} costs $5"
    expected_tools: [{name: t, args: {day: 2024-01-31, at: 12:30, zip: 02134, input: 5, on: true}}]
"""
    first, second, third = project.load(raw, test_cases=None).cases
    assert (first.input, first.ground_truth, first.document) == ("2009", "0.10", "${NOT_SET}")
    assert (second.input, second.ground_truth, second.evaluations[0].absolute_tolerance) == (
        "2009",
        "yes",
        1e-6,
    )
    assert third.input == "${HOME} costs $5"
    args = third.expected_tools[0].written["args"]
    assert args == {"day": "2024-01-31", "at": "12:30", "zip": "02134", "input": 5, "on": True}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.yaml", "\ufefftest_cases:\r\n- input: 😀\r\n  ground_truth: 0.10\r\n"),
        ("c.json", '[{"input": "\\ud83d\\ude00", "ground_truth": 0.10}]'),
    ],
)
def test_case_files(project, name, text):
    project.file(name, text)
    (case,) = project.load(test_cases=None, test_cases_file=name).cases
    assert (case.input, case.ground_truth) == ("😀", "0.10")


def test_where_settings_come_from(project, tmp_path):
    project.file(".env", "\ufeff# note\r\nA=agent\r\n\r\nexport B = 'agent'\r\nN=3\r\nOPENAI_API_KEY=\r\n")
    (tmp_path / ".env").write_text("A=cwd\nC=cwd\nOPENAI_API_KEY=from-cwd\n")
    os.environ.update(B="real", RUNNER_LLM_TIMEOUT="7", RUNNER_PARALLEL_TEST_CASES="9")
    keys = {"model": {"provider": "openai", "name": "m"}, "execution": {"parallel_test_cases": "${N}"}}
    suite = project.load(instructions="${A} ${B} ${C}", **keys)
    assert (suite.config.instructions, suite.config.connection().key) == ("agent real cwd", "from-cwd")
    assert (suite.execution.parallel_test_cases, suite.execution.llm_timeout) == (3, 7)
    assert load_suite(project.path, {"parallel_test_cases": 2}).execution.parallel_test_cases == 2
    os.environ["RUNNER_LLM_TIMEOUT"] = "soon"
    assert "RUNNER_LLM_TIMEOUT" in project.refusal()


def test_a_bad_env_line_is_placed_but_not_quoted(project):
    project.file(".env", "A=1\n\nOPENAI_API_KEY sk-not-shown\n")
    said = project.refusal()
    assert ".env:3" in said and "sk-not-shown" not in said


def test_an_agent_loads_without_cases_or_a_key(project):
    project.file("p.md", "From a file.")
    project.refusal(
        model={"provider": "openai", "name": "m"},
        test_cases=None,
        **subagent(prompt=None, prompt_file="p.md"),
    )
    entry = load_agent(project.path).claude.agents["s"]
    assert (entry.prompt, entry.prompt_file) == ("From a file.", None)


def test_metrics_are_replaced_by_name(project):
    turns = [
        {"input": "a", "ground_truth": "1"},
        {"input": "a", "ground_truth": "1", "evaluations": [{**NUMERIC, "relative_tolerance": 0.1}]},
        {"input": "a", "ground_truth": "1", "evaluations": [{**NUMERIC, "enabled": False}]},
        {"input": "a", "ground_truth": "1", "evaluations": []},
        {"input": "a"},
    ]
    suite = project.load(
        evaluations={"metrics": [{**NUMERIC, "accept_percent": True}]},
        test_cases=[{"turns": turns, "evaluations": [{"metric": "equality"}]}],
    )
    case = suite.cases[0]
    found = [[(m.name, m.accept_percent) for m in suite.metrics_for(case, turn)] for turn in case.turns]
    equality = ("equality", False)
    assert found == [[("numeric", True), equality], [("numeric", False), equality], [equality], [], []]


def test_an_unquoted_exponent_in_args_is_a_number(project):
    args = "{a: 1e-6, b: [2.5E3], c: '1e-6', d: {fuzzy: 1e3}}"
    raw = f"test_cases: [{{input: q, ground_truth: 1e3, expected_tools: [{{name: t, args: {args}}}]}}]"
    (case,) = project.load(raw, test_cases=None).cases
    assert case.expected_tools[0].written["args"] == {
        "a": 1e-6,
        "b": [2500],
        "c": "1e-6",
        "d": {"fuzzy": "1e3"},
    }
    assert case.ground_truth == "1e3"


def test_a_key_with_no_space_before_it_is_not_printed(project):
    said = project.refusal("model: {provider: openai, name: m, api_key:sk-hidden}", model=None)
    assert "model.api_key: needs a space after the colon" in said and "sk-hidden" not in said


@pytest.mark.parametrize(
    "model",
    [
        "sk-hidden",
        [{"api_key": "sk-hidden"}],
        {**ANTHROPIC, "endpoint": ["http://me:sk-hidden@localhost"]},
        {**ANTHROPIC, "auth_provider": "sk-hidden"},
    ],
)
def test_a_wrong_value_is_not_quoted(project, model):
    said = project.refusal(model=model)
    assert ": it " in said and "sk-hidden" not in said


def test_a_grader_that_cannot_take_the_context_is_refused_at_load(project):
    project.file("pair.py", "def grade(reply, truth): return True")
    said = project.refusal(evaluations={"metrics": [{"type": "code", "grader": "pair:grade"}]})
    assert "grader 'pair:grade': must take one argument" in said
