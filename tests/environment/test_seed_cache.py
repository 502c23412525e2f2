import pytest

from runner.environment.seed_cache import SeedCache
from runner.sandbox.archive import Member


@pytest.fixture
def made(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNNER_HOME", str(tmp_path))
    monkeypatch.setenv("RUNNER_MAX_SEED_CACHE_BYTES", str(3 << 20))
    return []


def using(cache, key, made):
    def generate(folder):
        made.append(key)
        (folder / "0").write_text(str(key))
        return [Member("root/x", folder / "0")]

    return cache.using(key, generate)


def test_the_cache_stays_in_its_bound_and_spares_what_is_in_use(tmp_path, made):
    with using(SeedCache(), "held", made) as held:
        cache = SeedCache()
        for key in range(10):
            with using(cache, key, made):
                pass
        assert held.files[0].content.read_text() == "held"
    assert len(list((tmp_path / "seeds-1").iterdir())) == 4


def test_a_damaged_entry_is_made_again(made):
    cache = SeedCache()
    with using(cache, 1, made) as data:
        data.files[0].content.write_text("")
    with using(cache, 1, made) as data:
        assert data.files[0].content.read_text() == "1"
    assert made == [1, 1]
