import pytest

from tests.support.cli import viewing
from tests.support.shown_folder import write_shown_folder


@pytest.fixture(scope="session")
def shown(tmp_path_factory):
    """The folder on show. Its parent is out of bounds."""
    return write_shown_folder(tmp_path_factory.mktemp("viewer") / "shown")


@pytest.fixture(scope="session")
def address(shown):
    with viewing(shown) as address:
        yield address
