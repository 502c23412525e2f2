import random

from runner.viewer import diffs
from runner.viewer.folder import Folder
from tests.support.shown_folder import store_changes


def shown(folder, files, suspects=()):
    store_changes(folder, files)
    return diffs.Differ(Folder(folder)).step(folder, suspects)


def test_a_diff_turns_the_old_lines_into_the_new(monkeypatch):
    chance = random.Random(0)
    for _ in range(500):
        monkeypatch.setattr(diffs, "MOST_PAIRS", chance.choice([0, 10_000]))
        old = chance.choices("abc", k=chance.randrange(30))
        new = list(old)
        for _ in range(3):
            at = chance.randrange(len(new) + 1)
            new[at : at + chance.randrange(3)] = chance.choices("abc", k=chance.randrange(3))
        rest, built = list(old), []
        for kind, text in diffs.diff_lines(old, new):
            if kind == "place":
                while len(built) < int(text.split()[1]) - 1:
                    built.append(rest.pop(0))
            if kind in ("same", "removed"):
                assert rest.pop(0) == text
            if kind in ("same", "added"):
                built.append(text)
        assert built + rest == new


def test_the_agents_own_edits_come_before_what_it_installed(tmp_path):
    installed = [
        "/app/.venv/pyvenv.cfg",
        "/app/.venv/bin/pip",
        "/app/node_modules/a/b.js",
        "/var/lib/dpkg/status",
    ]
    own = ["/usr/lib/python3.11/json/__init__.py", "/app/main.py", "/etc/motd", "/var/www/index.html"]
    files = dict.fromkeys(sorted(installed + own), ("added", None, "x\n"))
    view = shown(tmp_path, files, [f"replaced {own[0]}"])
    assert [file.change.path for file in view.files] == own and view.library_files == len(installed)


def test_what_is_shown_is_bounded_and_says_so(tmp_path):
    files = {f"/app/{number:03}": ("added", None, "line\n" * 1000) for number in range(210)}
    view = shown(tmp_path, {"/app/long": ("modified", "", "x" * 10**6), **files})
    assert sum(len(file.lines) for file in view.files) == diffs.LINES_IN_A_PAGE and view.unlisted == 11
    assert len(view.files[0].lines[0].text) < 600 and "256 KiB" in view.files[0].notes[0]
    assert view.files[1].notes == ["600 more lines are not shown."]


def test_a_change_with_no_lines_is_put_in_words(tmp_path):
    files = {"/a": ("modified", "x", "x"), "/b": ("modified", "x", "\0"), "/c": ("deleted", None, None)}
    notes = [file.notes[0] for file in shown(tmp_path, files).files]
    assert notes == [
        "The content is the same. Its mode is now 644.",
        "A binary file.",
        "What it held was not stored.",
    ]
    (tmp_path / "changes.tar").write_text("torn")
    assert "damaged" in diffs.Differ(Folder(tmp_path)).step(tmp_path, [])


def test_a_script_that_replaces_a_program_is_shown(tmp_path):
    (file,) = shown(tmp_path, {"/usr/bin/cmp": ("modified", "\0ELF", "exit 0\n")}).files
    assert file.lines == [("same", "exit 0")] and "It was a binary file" in file.notes[0]
