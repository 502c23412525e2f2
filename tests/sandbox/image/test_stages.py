"""What both builders are told of a Dockerfile's stages and variables."""

from contextlib import nullcontext
from pathlib import Path

import pytest

from runner.bundle.dockerfile import parse_dockerfile
from runner.sandbox.image.stages import StageResolver, StageScope
from runner.sandbox.protocol import BuildError

STAGES = """
ARG TAG=1
FROM first:$TAG AS one
ARG OWN=own
ONBUILD ENV TRIGGERED=$OWN
FROM unused AS two
FROM mounted AS three
FROM one
RUN --mount=type=cache,from=three,target=/c true
COPY --from=other:$TAG /a /b
"""


def resolve(text, target=None, given=None, **rules):
    """The stage, and the images that were asked for."""
    asked = []

    def find_base(name, _):
        asked.append(name)
        return name, StageScope({"PATH": "/bin"})

    dockerfile = parse_dockerfile(text, Path("Dockerfile"))
    resolver = StageResolver(dockerfile, given or {}, "arm64", find_base, lambda _: nullcontext(), **rules)
    return resolver.resolve(target), asked


def test_only_the_bases_of_needed_stages_are_asked_for():
    assert resolve(STAGES)[1] == ["first:1", "other:1"]
    assert resolve(STAGES, given={"TAG": "2"}, mounts_stages=True)[1] == ["first:2", "mounted", "other:2"]
    assert resolve(STAGES, "TWO")[1] == ["unused"]
    with pytest.raises(BuildError, match="has no stage named four"):
        resolve(STAGES, "four")


def test_a_stage_starts_with_its_parents_arguments_and_triggers():
    stage, _ = resolve(STAGES)
    assert stage.scope.variables == {"PATH": "/bin", "OWN": "own", "TRIGGERED": "own"}
    assert stage.scope.triggers == ()
    for_an_engine, _ = resolve(STAGES, inlines_triggers=False)
    assert for_an_engine.scope.variables == {"PATH": "/bin", "OWN": "own"}


def test_each_line_sees_what_was_set_before_it():
    stage, _ = resolve("ARG HIDDEN=h\nFROM base\nARG TARGETARCH A=1 B=$A\nENV A=2 C=$A$HIDDEN\nRUN true")
    assert stage.lines[0].before.variables == {"PATH": "/bin"}
    assert stage.scope.variables == {"PATH": "/bin", "TARGETARCH": "arm64", "A": "2", "B": "1", "C": "1"}
    assert stage.lines[-1].argv == ("/bin/sh", "-c", "true")
