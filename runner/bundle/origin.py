"""Where a bundle came from, if it was fetched from a git repository into the cache."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationError

from runner.common import paths
from runner.common.errors import InputError
from runner.common.files import read_json
from runner.common.limits import CASE_FILE_BYTES
from runner.common.strict import StrictModel, damage

COMMIT = r"[0-9a-f]{40}"
CHECKOUT_FILE = "checkout.json"


class Origin(StrictModel):
    # With no credential.
    url: str
    commit: Annotated[str, Field(pattern=f"^{COMMIT}$")]
    # The bundle's place in the repository.
    folder: str = "."


class Checkout(StrictModel):
    """One commit's files in the cache, at `datasets/REPOSITORY/COMMIT/NAME`. It is stored beside them."""

    url: str
    commit: str
    name: str
    # What the commit names and does not hold, by path.
    lfs_pointers: tuple[str, ...] = ()
    submodules: tuple[str, ...] = ()


def cache() -> Path:
    return (paths.home() / "datasets").resolve()


def checkout_of(path: Path) -> tuple[Checkout, Path] | None:
    """The checkout that `path` is in, if it is in one, and that checkout's top folder."""
    parts = path.relative_to(root).parts if path.is_relative_to(root := cache()) else ()
    if len(parts) < 3:
        return None
    home = root.joinpath(*parts[:2])
    try:
        checkout = Checkout.model_validate(read_json(home / CHECKOUT_FILE, CASE_FILE_BYTES))
    except ValidationError as error:
        raise InputError(f"{home / CHECKOUT_FILE}: {damage(error)}. Delete {home}.") from None
    return checkout, home / checkout.name
