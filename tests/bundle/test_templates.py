import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.bundle.load import load_task
from runner.bundle.templates import requested_variables, resolve_env, resolve_headers
from runner.common.errors import InputError
from tests.support.bundles import write_task


@pytest.mark.parametrize(
    ("value", "resolved"),
    [("${A}", "a"), ("${B:-b}", "b"), ("${B:-}", ""), ("${EMPTY:-b}", ""), ("$A", "$A"), ("x${A}", "x${A}")],
)
def test_only_a_whole_value_is_a_template(value, resolved):
    assert resolve_env({"K": value}, {"A": "a", "EMPTY": ""}) == {"K": resolved}


def test_an_unset_variable_is_named():
    with pytest.raises(InputError, match="variable MISSING"):
        resolve_env({"K": "${MISSING}"}, {})


@given(st.text("${}A:-\\1"))
def test_a_hosts_value_is_never_expanded_again(value):
    assert resolve_env({"K": "${A}"}, {"A": value}) == {"K": value}
    assert resolve_headers({"K": "Bearer ${A}"}, {"A": value}) == {"K": f"Bearer {value}"}


def test_every_request_is_listed(tmp_path):
    settings = """\
        solution.env = {K = "${ORACLE}"}
        verifier = {env = {K = "${BOTH:-x}"}, environment = {env = {K = "${OWN:-x}"}}}
        [environment]
        env = {K = "${BOTH}", L = "x${LITERAL}"}
        mcp_servers = [{name = "a", url = "http://a", headers = {K = "Bearer ${HEADER}"}}]
        """
    task = load_task(write_task(tmp_path, {"task.toml": settings}))
    assert requested_variables(task) == {"BOTH": True, "HEADER": True, "ORACLE": True, "OWN": False}
    assert "ORACLE" not in requested_variables(task, oracle=False)
