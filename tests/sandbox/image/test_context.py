import os

import pytest
from docker.utils.build import exclude_paths
from hypothesis import given
from hypothesis import strategies as st

from runner.common.errors import InputError
from runner.sandbox.image.context import content_key, context_files
from runner.sandbox.protocol import ImageSource
from tests.support.bundles import write_files

FILES = ["a.py", "b.md", "docs/a.py", "docs/b.md", "docs/deep/c.md", "tests/t.py"]


def files(folder, **options):
    return context_files(ImageSource(dockerfile=folder / "Dockerfile", context=folder, **options))


def names(folder, **options):
    return [file.name for file in files(folder, **options) if file.name in FILES]


@pytest.fixture
def folder(tmp_path):
    return write_files(tmp_path, dict.fromkeys(FILES, "x"))


@pytest.mark.parametrize(
    ("rules", "left_out"),
    [
        ("*.md", ["b.md"]),
        ("**/*.md", ["b.md", "docs/b.md", "docs/deep/c.md"]),
        ("# a.py\n\n /docs/ \n!docs/deep", ["docs/a.py", "docs/b.md"]),
        ("*\n!**/*.py", ["b.md", "docs/b.md", "docs/deep/c.md"]),
        ("\ufeff./[a-b].??\r\n!b.md\r\n", ["a.py"]),
        ("[^a].md", ["b.md"]),
    ],
)
def test_dockerignore(folder, rules, left_out):
    (folder / ".dockerignore").write_text(rules)
    assert names(folder) == [name for name in FILES if name not in left_out]


@given(
    st.lists(st.sampled_from(["*.md", "**/*.py", "docs", "*/a.py", "docs/**", "d*/deep", "?.py"]), max_size=3)
)
def test_exclusions_agree_with_the_docker_sdk(tmp_path_factory, rules):
    folder = write_files(tmp_path_factory.mktemp("context"), dict.fromkeys(FILES, "x"))
    (folder / ".dockerignore").write_text("\n".join(rules))
    assert set(names(folder)) == exclude_paths(str(folder), list(rules)) & set(FILES)


def test_hidden_names_cannot_be_brought_back(folder):
    (folder / ".dockerignore").write_text("!tests\n!tests/t.py")
    assert names(folder, hidden=("tests",)) == FILES[:-1]


def test_a_dockerfiles_own_rules_win(folder):
    write_files(folder, {".dockerignore": "*", "Dockerfile.dockerignore": "a.py"})
    assert names(folder) == FILES[1:]


def test_a_bad_pattern_names_its_line(folder):
    (folder / ".dockerignore").write_text("a\n[z-a]")
    with pytest.raises(InputError, match=r"\.dockerignore:2"):
        files(folder)


def test_links_are_not_followed_and_pipes_are_left_out(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path.parent)
    os.mkfifo(tmp_path / "pipe")
    assert [(file.name, file.tar_info().issym()) for file in files(tmp_path)] == [("link", True)]


def test_the_key_follows_content_names_and_modes_but_not_times(folder):
    keys = [content_key(files(folder))]
    os.utime(folder / "a.py", (1, 1))
    assert content_key(files(folder)) == keys[0]
    for change in (
        lambda p: p.write_text("y"),
        lambda p: p.chmod(0o755),
        lambda p: p.rename(folder / "c.py"),
    ):
        change(folder / "a.py")
        keys.append(content_key(files(folder)))
    assert len(set(keys)) == 4
