"""From an `[environment]` table and the files beside it to an `Environment`."""

from pathlib import Path

from runner.bundle.config import EnvironmentConfig, Networked, VerifierConfig
from runner.bundle.contents import NOT_THE_TASK
from runner.bundle.dockerfile import read_dockerfile
from runner.bundle.folder import BundleFolder
from runner.bundle.notices import Notice, split_place
from runner.bundle.task import Environment, Network
from runner.common.errors import InputError

COMPOSE_FILE = "docker-compose.yaml"
# What a Dockerfile at the bundle's top must not be able to copy.
PRIVATE = ("tests", "solution", "steps", "traps", "seed", "record.yaml", *NOT_THE_TASK)


def phase_network(baseline: Network, *overrides: Networked) -> Network:
    """The first of the `overrides` that sets a mode, else the baseline."""
    for override in overrides:
        if override.network_mode:
            return Network(override.network_mode, override.allowed_hosts or ())
    return baseline


def agent_environment(
    bundle: BundleFolder, table: EnvironmentConfig, private: tuple[str, ...]
) -> Environment:
    """`private` names more files at the bundle's top that no build may see."""
    if not bundle.folder("environment"):
        dockerfile = bundle.file("Dockerfile")
        environment = _environment(
            bundle, table, table.docker_image, dockerfile, None, hidden=PRIVATE + private
        )
    else:
        dockerfile, compose = _definition(bundle, "environment")
        plain_files = table.docker_image and not dockerfile and not compose
        files = bundle.copied_folder("environment", use_ignore_file=False) if plain_files else None
        environment = _environment(
            bundle, table, table.docker_image, dockerfile, compose, workdir_files=files
        )
        if not compose:
            others = ("docker-compose.yml", "compose.yaml", "compose.yml")
            bundle.check_spelling(f"environment/{COMPOSE_FILE}", *others)
        if bundle.file("Dockerfile"):
            bundle.ignored("Dockerfile", "it is not used, since environment/ exists.", "Keep one of the two.")
    if not (environment.image or environment.dockerfile or environment.compose):
        fix = "Add this file, or set docker_image under [environment] in task.toml."
        bundle.missing("environment/Dockerfile", "the task has no image to run in.", fix)
    return environment


def verifier_environment(
    bundle: BundleFolder,
    agent: Environment,
    agent_table: EnvironmentConfig,
    levels: list[tuple[VerifierConfig, str]],
) -> tuple[Environment, bool]:
    """A separate verifier's environment, and whether its image holds the tests.

    `levels` is each verifier table with its tests folder, the step's before the task's.
    """
    table = next((verifier.environment for verifier, _ in levels if verifier.environment), agent_table)
    for verifier, tests in levels:
        if verifier.environment and verifier.environment.docker_image:
            return _environment(bundle, table, verifier.environment.docker_image, None, None), True
        dockerfile, compose = _definition(bundle, tests)
        if dockerfile or compose:
            return _environment(bundle, table, None, dockerfile, compose), True
    if table is agent_table:
        return agent, False
    same_image = _environment(
        bundle, table, agent.image, agent.dockerfile, agent.compose, agent.hidden, agent.workdir_files
    )
    return same_image, False


def _definition(bundle: BundleFolder, folder: str) -> tuple[Path | None, Path | None]:
    return bundle.file(f"{folder}/Dockerfile"), bundle.file(f"{folder}/{COMPOSE_FILE}")


def _environment(
    bundle: BundleFolder,
    table: EnvironmentConfig,
    image: str | None,
    dockerfile: Path | None,
    compose: Path | None,
    hidden: tuple[str, ...] = (),
    workdir_files: Path | None = None,
) -> Environment:
    dockerfile = None if image else dockerfile
    takes_seed, has_volume = _declarations(bundle, dockerfile) if dockerfile else (False, False)
    return Environment(
        image=image,
        dockerfile=dockerfile,
        context=dockerfile.parent if dockerfile else None,
        hidden=hidden if dockerfile else (),
        compose=compose,
        workdir_files=workdir_files,
        takes_seed=takes_seed,
        has_volume=has_volume,
        build_timeout=table.build_timeout_sec,
        os=table.os,
        cpus=table.cpus,
        memory_mb=table.memory_mb,
        storage_mb=table.storage_mb,
        gpus=table.gpus or 0,
        tpu=table.tpu is not None,
        network=Network(table.baseline, table.allowed_hosts or ()),
        env=table.env,
        workdir=table.workdir,
        healthcheck=table.healthcheck,
        mcp_servers=table.mcp_servers,
        skills_dir=table.skills_dir,
    )


def _declarations(bundle: BundleFolder, dockerfile: Path) -> tuple[bool, bool]:
    """Whether it has `ARG SEED`, and whether it has a `VOLUME`."""
    try:
        instructions = list(read_dockerfile(dockerfile).instructions)
    except InputError as error:
        # The build has the last word, since an engine may know more of the language than we do.
        line, message = split_place(error, dockerfile)
        fix = "Until this is corrected, no ARG SEED or VOLUME in it is seen."
        bundle.notices.append(Notice("dockerfile-syntax", dockerfile, line, message, fix))
        return False, False
    takes_seed = any(each.keyword == "ARG" and "SEED" in dict(each.pairs) for each in instructions)
    return takes_seed, any(each.keyword == "VOLUME" for each in instructions)
