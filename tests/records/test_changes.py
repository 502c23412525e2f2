import json

from runner.records.changes import INDEX, FileChange, StoredChanges, read_changes, write_changes


def test_keys_that_a_later_runner_added_are_passed_over(tmp_path):
    stored = StoredChanges([FileChange("/app/x", "added", "file", owner=(7, 7))], not_stored=[])
    write_changes(tmp_path, stored)
    document = json.loads((tmp_path / INDEX).read_text())
    document["later"] = document["changes"][0]["later"] = 1
    (tmp_path / INDEX).write_text(json.dumps(document))
    assert read_changes(tmp_path) == stored
