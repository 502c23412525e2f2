"""`runner image`."""

import functools
import shutil
import signal
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from runner.cli.options import BackendName, ReplaceImage, TaskPaths, new_command, pairs
from runner.cli.output import cell, console, note, table, warn
from runner.common.errors import InputError, RunnerError
from runner.common.paths import home
from runner.common.text import count, printable

app = new_command()


@app.callback(no_args_is_help=True, epilog="Example: runner image prepare tasks")
def image() -> None:
    """Build images ahead of a run, and manage the cached ones."""


@app.command(epilog="Example: runner image prepare tasks --replace-image ubuntu:24.04=stand-in")
def prepare(paths: TaskPaths, backend_name: BackendName = None, replace_image: ReplaceImage = None) -> None:
    """Build the images of these tasks now, and fill the install cache for their tests."""
    from runner.bundle.load import find_tasks
    from runner.environment import images
    from runner.environment.host import open_host
    from runner.environment.settings import TrialSettings
    from runner.grading.installs import cache as install_cache
    from runner.sandbox.protocol import BuildError, RegistryBusy
    from runner.trial.advice import explain

    settings = TrialSettings(replace_images=pairs(replace_image, "--replace-image"))
    tasks, errors = find_tasks(paths)
    if errors:
        raise InputError("\n".join(map(str, errors)))
    # So that SIGTERM, like Ctrl-C, closes the back end.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    failed, note_once = 0, functools.cache(note)
    with open_host(backend_name, settings, note_once) as host:
        for task in tasks:
            try:
                built = images.prepare(task, host.backend, note_once)
            except (BuildError, RegistryBusy, InputError) as error:
                failed += 1
                note(f"error: {task.name}: {explain(error)}")
            else:
                print(f"{printable(task.name)}: {' '.join(dict.fromkeys(_short(each.id) for each in built))}")
                for cause in install_cache.prepare(host, task, settings):
                    warn(f"{task.name}: its tests install in each trial, since {cause}")
    if failed:
        raise RunnerError(f"The images of {failed} of {count(len(tasks), 'task')} could not be built.")


@app.command("list", epilog="Example: runner image list -e native")
def list_images(backend_name: BackendName = None) -> None:
    """List the images that this machine has.

    A size includes the layers shared with other images.
    """
    from runner.sandbox.backends import choose_plugin

    rows = choose_plugin(backend_name).list_images()
    if not rows:
        note("There are no images yet. `runner image prepare PATH` builds those of a task.")
        return
    listing = table("Image", "Id", "Size", text_columns=2)
    for name, image_id, size_in_bytes in rows:
        listing.add_row(cell(name), _short(image_id), _megabytes(size_in_bytes))
    console().print(listing)


@app.command(epilog="Example: docker save -o ubuntu.tar ubuntu:24.04 && runner image load ubuntu.tar")
def load(
    file: Annotated[Path, Argument(metavar="FILE", help="What `docker save` wrote, compressed or not.")],
    backend_name: BackendName = None,
) -> None:
    """Add images from a file, for a machine that cannot reach their registry."""
    from runner.sandbox.backends import choose_plugin

    for name in choose_plugin(backend_name).load_images(file, note):
        print(f"Loaded {printable(name)}")


@app.command(epilog="Example: runner image prune")
def prune(
    backend_name: BackendName = None,
    everything: Annotated[
        bool, Option("--all", help="Also remove base images and downloaded agents (native only).")
    ] = False,
) -> None:
    """Remove the images and layers that builds made, the install cache, and tasks that Ray jobs sent here.

    They are made or sent again when they are needed.
    """
    from runner.grading.installs import store as install_store
    from runner.job.cluster import cache
    from runner.sandbox.backends import choose_plugin
    from runner.sandbox.image import stand_in

    pruned = choose_plugin(backend_name).prune_images(bases_too=everything)
    if pruned.images is not None:
        print(f"Removed {count(pruned.images, 'image')}.")
    if pruned.freed_bytes is not None:
        print(f"Freed {_megabytes(pruned.freed_bytes)}.")
    if entries := install_store.prune():
        print(f"Removed {count(entries, 'cached install')}.")
    stand_in.prune(everything=everything)
    if not cache.prune():
        note(f"{cache.folder()} was kept, since a Ray job is running on this node.")
    if everything:
        shutil.rmtree(home() / "agents", ignore_errors=True)


def _short(image_id: str) -> str:
    return image_id.removeprefix("sha256:")[:12]


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
