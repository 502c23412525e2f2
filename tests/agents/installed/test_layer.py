"""The cached layer, with a tiny program in the place of a real one."""

import uuid
from dataclasses import replace

from runner.agents.installed import layer
from runner.agents.installed.codex import CODEX
from runner.agents.installed.program import PROGRAM_DIR
from runner.sandbox.protocol import Command, ImageSource, SandboxSpec
from tests.support.bundles import DOCKERFILE, write_files
from tests.support.needs import need_second_user


def test_it_is_built_once_and_again_only_if_it_is_gone(backend, tmp_path, monkeypatch):
    need_second_user(backend)
    context = write_files(tmp_path / "program", {"tool": "hello"})
    fetched = []
    monkeypatch.setattr(layer, "fetch", lambda package, *_: fetched.append(package) or context)
    write_files(tmp_path, {"task/Dockerfile": f"{DOCKERFILE}USER nobody\n"})
    image = backend.build(
        ImageSource(dockerfile=tmp_path / "task/Dockerfile", context=tmp_path / "task"), print
    )
    program = replace(CODEX, name=f"tiny-{uuid.uuid4().hex}")

    first, second = (layer.with_program(backend, image, program, "1.0.0", print) for _ in range(2))
    assert first == second == replace(image, id=first.id)
    assert len(fetched) == 1

    layer._id_file(backend, image, program, "1.0.0").write_text(f"sha256:{'0' * 64}")
    sandbox = backend.start(SandboxSpec(layer.with_program(backend, image, program, "1.0.0", print)))
    output = bytearray()
    try:
        sandbox.run(Command(["cat", f"{PROGRAM_DIR}/tool"], output=output.extend))
    finally:
        sandbox.end()
    assert (len(fetched), output) == (2, b"hello")
