"""The rule by which both back ends choose the image that a name stands for."""

import hashlib
import os
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from runner.common.errors import InputError
from runner.sandbox.image.references import parse_reference
from runner.sandbox.image.stand_in import NAME, covers, folder
from runner.sandbox.protocol import BadReplacement, BuildError, ImageUnavailable, Progress, RegistryBusy

# After a failed pull, the stand-in serves for this long before the registry is asked again.
RETRY_SECONDS = 3600

Base = TypeVar("Base")


class CorruptImage(BuildError):
    """The registry has the image, but what it sent is damaged. No stand-in covers that up."""


def choose_base(
    reference: str,
    replace_images: Mapping[str, str],
    progress: Progress,
    *,
    local: Callable[[str], Base | None],
    pull: Callable[[str], Base],
    stand_in: Callable[[], Base],
) -> tuple[Base, dict[str, str]]:
    """The local store's image, else the registry's, else the stand-in; and what goes in `Image.replaced`.

    `pull` raises BuildError if the image cannot be had, or RegistryBusy. Call this for cached builds too.
    """
    wanted = _replacement(reference, replace_images)
    base, failure = None, None
    if wanted != NAME and (base := local(wanted)) is None:
        base, failure = _try_pull(wanted, pull)
        if base is None and not covers(wanted):
            missing = ImageUnavailable(f"The image {wanted} is not in the local store, and {failure}")
            missing.reference = reference
            raise missing from failure
    used = NAME if base is None else wanted
    replaced = {} if used == reference else {reference: used}
    if replaced:
        cause = f"it is not in the local store, and {failure}" if failure else "you asked for that."
        progress(f"Using {'the stand-in base' if base is None else used} in place of {reference}: {cause}")
    return stand_in() if base is None else base, replaced


def _replacement(reference: str, replace_images: Mapping[str, str]) -> str:
    for old, new in replace_images.items():
        try:
            _, replaced = parse_reference(new), parse_reference(old)
        except BuildError as error:
            raise BadReplacement(f"The replacement {old}={new}: {error}") from None
        if replaced == parse_reference(reference):
            return new
    return reference


def _try_pull(reference: str, pull: Callable[[str], Base]) -> tuple[Base | None, BuildError | None]:
    """The image, or else why not."""
    policy = os.environ.get("RUNNER_PULL", "").strip().lower()
    if policy not in ("", "missing", "never"):
        raise InputError(f"RUNNER_PULL is {policy!r}. Set it to missing or never.")
    if policy == "never":
        return None, BuildError("RUNNER_PULL=never rules out its registry.")
    failed = folder() / f"failed-{hashlib.sha256(reference.encode()).hexdigest()[:16]}"
    if failed.exists() and time.time() - failed.stat().st_mtime < RETRY_SECONDS:
        return None, BuildError("pulling it failed within the last hour.")
    try:
        return pull(reference), None
    except CorruptImage:
        raise
    except (BuildError, RegistryBusy) as error:
        # A proxy that blocks registries often answers 5xx, so the stand-in serves then too.
        if covers(reference):
            folder().mkdir(parents=True, exist_ok=True)
            failed.touch()
        elif isinstance(error, RegistryBusy):
            raise
        failure = BuildError(f"pulling it failed: {error}")
        failure.__cause__ = error
        return None, failure
