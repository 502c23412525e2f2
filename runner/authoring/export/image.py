"""The `environment/` of an exported bundle: the task's own, with the seed's data built in."""

import hashlib
import posixpath
import shlex
from pathlib import Path

from runner.authoring.export.instance import AGENT, AGENT_ID, HISTORY, Instance
from runner.authoring.export.writing import as_tar
from runner.bundle.dockerfile import read_dockerfile
from runner.common.errors import InputError
from runner.common.files import read_text
from runner.environment.scope import folder_contents
from runner.environment.support import is_root
from runner.sandbox.archive import Member, host_tree
from runner.sandbox.image.context import context_files
from runner.sandbox.protocol import ImageSource

DOCKERFILE = "environment/Dockerfile"
# A tar, since a folder would lose its owners, modes and links on the way through Git.
INPUTS = "runner-inputs.tar"
# In a build context its name has a hash in it. BuildKit takes files of one name, size and time to be
# the same, and would give one seed another's data.
BAKED_INPUTS = "runner-inputs-*.tar"
HEADING = "# Added by runner export."


def environment_files(instance: Instance) -> list[Member]:
    environment, inputs = instance.task.environment, first_inputs(instance)
    if not environment.dockerfile and not inputs and not instance.keeps_history:
        folder = instance.task.path / "environment"
        return list(host_tree(folder, "environment")) if folder.is_dir() else []
    if environment.dockerfile:
        files, start = _context(instance), with_seed(environment.dockerfile, instance.seed)
    elif environment.image and not environment.compose:
        files, start = [], f"FROM {environment.image}\n"
        inputs = [*folder_contents(environment.workdir_files, instance.workdir), *inputs]
    else:
        raise InputError(
            f"{environment.compose}: the export has to add to the image of the service main. "
            "Give it a Dockerfile beside this file."
        )
    tar = as_tar(inputs)
    name = BAKED_INPUTS.replace("*", hashlib.sha256(tar).hexdigest()[:12])
    lines = _additions(instance, name if inputs else None)
    text = "\n".join([start.rstrip(), "", HEADING, *lines, ""]) if lines else start
    packed = [Member(f"environment/{name}", tar, 0o644)] if inputs else []
    return [*files, *packed, Member(DOCKERFILE, text.encode(), 0o644)]


def first_inputs(instance: Instance) -> list[Member]:
    """The seed's data that goes into the image. A task with no steps has no other way to deliver it."""
    task, data = instance.task, instance.data
    delivered = [] if task.multi_step else data.under(f"steps/{task.steps[0].name}/workdir", instance.workdir)
    return [*data.under("root", "/"), *delivered]


def with_seed(dockerfile: Path, seed: int | None) -> str:
    """Its text, with the seed as the default of each `ARG SEED`."""
    lines = read_text(dockerfile).split("\n")
    for each in reversed(list(read_dockerfile(dockerfile).instructions)):
        if each.keyword == "ARG" and seed is not None and "SEED" in (pairs := dict(each.pairs)):
            pairs["SEED"] = str(seed)
            lines[each.line - 1 : each.end_line] = [
                f"ARG {name}" if value is None else f"ARG {name}={value}" for name, value in pairs.items()
            ]
    return "\n".join(lines)


def _context(instance: Instance) -> list[Member]:
    """The files that the build may see. `.dockerignore` is applied here, or it could hide our additions."""
    environment, members = instance.task.environment, []
    if environment.compose:
        # Other services may need what the main image ignores.
        assert environment.context
        members = list(host_tree(environment.context, "environment"))
        if (rules := environment.context / ".dockerignore").is_file():
            text = f"{read_text(rules)}\n!{BAKED_INPUTS}\n"
            members.append(Member("environment/.dockerignore", text.encode(), 0o644))
        return members
    source = ImageSource(
        dockerfile=environment.dockerfile, context=environment.context, hidden=environment.hidden
    )
    files = context_files(source)
    if environment.takes_seed or not any(file.name == "Dockerfile" for file in files):
        # A `COPY .` must not pick up the Dockerfile that we write, which may name the seed.
        members.append(Member("environment/.dockerignore", b"Dockerfile\n.dockerignore\n", 0o644))
    for file in files:
        if file.name not in (".dockerignore", "Dockerfile.dockerignore"):
            info = file.tar_info()
            content = file.path if info.isreg() else None
            members.append(Member(f"environment/{file.name}", content, info.mode, info.linkname or None))
    return members


def _additions(instance: Instance, inputs: str | None) -> list[str]:
    commands = []
    if inputs and _copies_context(instance.task.environment.dockerfile):
        commands.append(f"find / -xdev -name {inputs} -delete")
    if instance.keeps_history:
        commands.append(f"rm -rf {HISTORY} && mkdir -m 700 {HISTORY}")
    if any(map(instance.demotes, instance.task.steps)):
        commands += _add_agent(instance)
    lines = [f"RUN {command}" for command in commands]
    if lines and not is_root(instance.image.user):
        lines = ["USER root", *lines, f"USER {instance.image.user}"]
    return [f"ADD {inputs} /", *lines] if inputs else lines


def _copies_context(dockerfile: Path | None) -> bool:
    """Whether a `COPY .` or the like could have put the tar itself into the image."""
    instructions = read_dockerfile(dockerfile).instructions if dockerfile else ()
    return any(each.keyword in ("COPY", "ADD") for each in instructions)


def _add_agent(instance: Instance) -> list[str]:
    """Commands that add the agent's user, with its home, the working directory and the output folders."""
    outputs = {posixpath.dirname(output.path) for output in instance.task.record.outputs}
    # Its owner could move /history aside, and /tmp is open already.
    folders = shlex.join(sorted({f"/home/{AGENT}", instance.workdir, *outputs} - {"/", "/tmp"}))
    return [
        f"echo '{AGENT}:x:{AGENT_ID}:{AGENT_ID}::/home/{AGENT}:/bin/bash' >> /etc/passwd"
        f" && echo '{AGENT}:x:{AGENT_ID}:' >> /etc/group"
        f" && mkdir -p {folders} && chown -R {AGENT_ID}:{AGENT_ID} {folders}"
    ]
