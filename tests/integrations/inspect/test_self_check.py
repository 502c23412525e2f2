"""Inspect's own checks of a sandbox, from its package."""

import anyio
import pytest

from tests.support.bundles import BASE
from tests.support.needs import need_second_user

self_check = pytest.importorskip("inspect_ai.util._sandbox.self_check")

# Root may read and write any file, so these cannot pass as root, here or on Docker. They run as a user.
NOT_FOR_ROOT = {
    "test_read_file_not_allowed",
    "test_write_text_file_without_permissions",
    "test_write_binary_file_without_permissions",
}
# Without `ps`, the checks that a timeout ends processes would pass whatever happened.
DOCKERFILE = f"""\
FROM {BASE}
RUN apt-get update && apt-get install --yes --no-install-recommends adduser procps
RUN useradd --create-home someone
WORKDIR /home/someone
"""


@pytest.fixture(scope="module")
def dockerfiles(native, tmp_path_factory):
    need_second_user(native)
    folder = tmp_path_factory.mktemp("images")
    for user in ("root", "someone"):
        (folder / f"{user}.Dockerfile").write_text(f"{DOCKERFILE}USER {user}\n")
    return folder


@pytest.mark.parametrize("name", self_check.__all__)
def test_self_check(dockerfiles, name):
    from runner.integrations.inspect import RunnerSandbox

    config = str(dockerfiles / f"{'someone' if name in NOT_FOR_ROOT else 'root'}.Dockerfile")

    async def check():
        sandboxes = await RunnerSandbox.sample_init("check", config, {})
        try:
            await getattr(self_check, name)(sandboxes["default"])
        finally:
            await RunnerSandbox.sample_cleanup("check", config, sandboxes, False)

    anyio.run(check)
