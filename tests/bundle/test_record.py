import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.bundle.load import load_task
from runner.bundle.read_record import check_record, record_faults
from runner.bundle.record import Record
from runner.common.errors import InputError
from tests.bundle.test_config import tables
from tests.support.bundles import write_task


def load(folder, text):
    return load_task(write_task(folder, {"record.yaml": text})).record


def test_defaults(tmp_path):
    record = load(tmp_path, "title:\ninputs:\nmetrics: [{name: a, weight: 1, gate: {}}]\ntraps: [{name: b}]")
    (metric,) = record.metrics
    assert (record.seeds, record.inputs, record.traps[0].min_loss) == ((0, 1, 2, 3, 4), (), 0.1)
    assert (metric.step, metric.gate.threshold, metric.gate.cap) == ("main", 1, 0)
    assert load(tmp_path, "# nothing yet\n") == Record()


def test_seeds_with_leading_zeros_are_decimal(tmp_path):
    assert load(tmp_path, "seeds: [007, 010]").seeds == (7, 10)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("title: a\nmetrics:\n- name: a\n  wieght: 1", ":4: metrics[0].wieght: this key is unknown. Did you"),
        ("1: a", "1: this key is unknown"),
        ("title: a\ntitle: b", ":2: the key 'title' appears twice"),
        ("just text", "Make it a table"),
        ("uses: [../secrets]", "under verifiers/ or oracles/"),
        ("uses: [verifiers/../tasks]", "under verifiers/ or oracles/"),
        ("seeds: []", "seeds"),
        ("seeds: [1, 1]", "appears 2 times"),
        ("seeds: [yes]", "seeds[0]"),
        ("outputs: [{path: answer.txt}]", "not a full path"),
        ("outputs: [{path: /}]", "not a full path"),
        ("outputs: [{path: /a, step: b}]", "outputs[0].step: the task has no step named 'b'"),
        ("metrics: [{name: a, weight: 30%}]", "it is '30%'. Make it a number"),
        ("metrics: [{name: a, weight: .nan}]", "metrics[0].weight"),
        ("metrics: [{name: a, weight: 0.9}]", "sum to 0.9"),
        ("metrics: [{name: a, weight: 0.5}, {name: a, weight: 0.5}]", "'a' appears 2 times"),
        ("metrics: [{name: a, weight: 1, gate: }]", "gate: {cap: 0}"),
        ("metrics: [{name: a, weight: 1, gate: true}]", "gate: {cap: 0}"),
        ("metrics: [{name: reward, weight: 1}]", "another name"),
    ],
)
def test_a_fault_is_named_with_its_key(tmp_path, text, message):
    with pytest.raises(InputError, match=r"record\.yaml") as caught:
        load(tmp_path, text)
    assert message in str(caught.value)


@given(st.lists(st.integers(0, 1000), min_size=1, max_size=20).filter(any))
def test_rounding_never_refuses_weights_that_sum_to_1(parts):
    record = Record(metrics=[{"name": f"m{i}", "weight": part / sum(parts)} for i, part in enumerate(parts)])
    assert not list(record_faults(record, ["main"], "", "record.yaml"))


@given(tables(Record))
def test_any_table_loads_or_is_refused_by_name(document):
    try:
        record = check_record(document, json.dumps(document), "record.yaml")
    except InputError as error:
        assert str(error).startswith("record.yaml:1: ")
    else:
        assert Record.model_validate(record.model_dump(exclude_none=True)) == record
