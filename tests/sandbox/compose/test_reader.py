"""Our reading of a compose file, against the specification and against Compose itself."""

import json
import subprocess
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.common.errors import InputError
from runner.sandbox.compose.long_form import seconds, words
from runner.sandbox.compose.reader import map_text, read_model
from runner.sandbox.compose.variables import interpolate, read_env_file
from runner.sandbox.docker.compose.edits import read_env_files
from runner.sandbox.docker.engine.programs import compose_program
from runner.sandbox.protocol import Compose, Resources
from tests.support.bundles import write_files
from tests.support.needs import missing

VARIABLES = {"SET": "a$b", "EMPTY": ""}
FILLED = {
    "$SET/${SET}x $UNSET.": "a$b/a$bx .",
    "$$SET $${SET} $ $1 100$": "$SET ${SET} $ $1 100$",
    "${EMPTY:-d} ${EMPTY-d} ${UNSET-d} ${SET:-d}": "d  d a$b",
    "${EMPTY:+r} ${EMPTY+r} ${UNSET+r} ${SET:+r}": " r  r",
    "${UNSET:-${EMPTY:-${SET}}} }": "a$b }",
    "${EMPTY?no}${SET:?no}": "a$b",
    '${UNSET:-{"a": 1}}': '{"a": 1}',
}
SPLIT = {
    """sh -c 'echo "a  b" \\x' "q\\"r" a\\ b '' x#y""": [
        "sh",
        "-c",
        'echo "a  b" \\x',
        'q"r',
        "a b",
        "",
        "x#y",
    ],
    "a\n  b\tc'd e'f": ["a", "b", "cd ef"],
    "a && b": ["a"],
    "a 2>log": ["a"],
    'a `b c` "d;\\n"': ["a", "`b c`", "d;\n"],
    "": [],
}
FILES = {
    "docker-compose.yaml": """\
        version: "3.8"
        include: [more/compose.yaml]
        x-base: &base
          image: a
          environment: &env {A: yes, B: true, C: 0644, D: 1.10, E: 22:22, F: 1e3, SET: , UNSET: , G: "$DOT"}
        services:
          main:
            <<: *base
            environment: {<<: *env, A: "no"}
            entrypoint: ""
            user: "1000:1000"
            expose: [80, 81/udp]
            depends_on: [web]
            healthcheck: {test: a || b, interval: 1m30s, retries: "${TRIES:-4}"}
            volumes: ["data:/data/:ro", /anonymous, "./x:/x:z", "data:/bare:nocopy"]
          web:
            extends: {file: more/base.yaml, service: base}
            environment: [B=2, "C=x=y", D=]
            command: [own]
            volumes: ["data:/a"]
            cap_drop: !reset []
            dns: !override 10.0.0.2
            env_file: [web.env, {path: absent.env, required: false}]
            depends_on: {included: {condition: service_healthy}}
            networks: [back]
            secrets: [token]
          later: {image: a, profiles: [debug]}
        volumes: {data: , unused: {external: true}}
        networks: {back: }
        secrets: {token: {file: ./web.env}}
        ---
        services: {main: {expose: [82], labels: [a=b], privileged: "${NO:-false}"}}
        """,
    ".env": "DOT=from-$SET\nSET=loses\n",
    "web.env": """\
        # A comment
        export E = "x\\ny \\$F $SET" # another
        F='$E'
        G=a #b
        H: z#z
        B=loses
        EMPTY
        I="two
        lines"
        """,
    "more/compose.yaml": "services: {included: {build: {args: [A=1]}, environment: [DEEP], user: $DEEP}}",
    "more/.env": "DEEP=deep",
    "more/base.yaml": """\
        services:
          base:
            build: ./context
            command: base words
            environment: {A: 1, B: 1}
            volumes: ["./a:/a", "./b:/b"]
            cap_drop: [ALL]
            dns: [10.0.0.1]
        """,
}


def read(folder):
    return read_model(Compose(folder / "docker-compose.yaml", VARIABLES), Resources())


@pytest.mark.parametrize(("text", "filled"), FILLED.items())
def test_variables(text, filled):
    assert interpolate(text, VARIABLES) == filled


@pytest.mark.parametrize("text", ["${", "${A", "${A:-b", "${}", "${A/b/c}", "${EMPTY:?}", "${A:-" * 5000])
def test_bad_variables(text):
    with pytest.raises(ValueError, match=r"Write \$\$|has no value|too deeply"):
        interpolate(text, VARIABLES)


@pytest.mark.parametrize(("line", "split"), SPLIT.items())
def test_a_commands_words(line, split):
    assert words(line) == split


def test_durations():
    assert [seconds(text) for text in ("1h1m1.5s", "200ms", "0")] == [3661.5, 0.2, 0]


def test_a_bad_env_file_is_named_with_its_line(tmp_path):
    write_files(tmp_path, {".env": 'A=1\n\nB="open\n'})
    with pytest.raises(InputError, match=r"\.env:3: .*quote"):
        read_env_file(tmp_path / ".env", {})


def test_files_saved_on_windows_read_the_same(tmp_path):
    clean = read(write_files(tmp_path, FILES))
    for path in (tmp_path / name for name in FILES):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert read(tmp_path) == clean
    assert clean["services"]["main"]["environment"]["G"] == "from-a$b"


KEYS = st.sampled_from(
    "image build args command environment depends_on healthcheck test volumes type source target extends "  # noqa: SIM905
    "service file deploy resources limits networks secrets env_file profiles main ${A} a:b".split()
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | KEYS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=100)
@given(st.dictionaries(KEYS, VALUES, max_size=2))
def test_no_shape_crashes_the_reader(tmp_path_factory, service):
    folder = tmp_path_factory.getbasetemp()
    (folder / "docker-compose.yaml").write_text(json.dumps({"services": {"main": service}}))
    with suppress(InputError):
        assert "main" in read(folder)["services"]


@pytest.mark.slow
def test_compose_finds_the_same_project_in_our_model_as_in_the_files(tmp_path):
    def config(file):
        argv = [compose_program(), "--project-name=task", f"--file={file}", "config", "--format=json"]
        done = subprocess.run(argv, env=VARIABLES, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return {key: value for key, value in json.loads(done.stdout).items() if not key.startswith("x-")}

    if not compose_program():
        missing("Docker Compose is not installed; run .ci/install-engine.")
    cases = {f"split{number}": {"image": "a", "command": line} for number, line in enumerate(SPLIT)}
    cases["filled"] = {"image": "a", "command": list(FILLED)}
    write_files(tmp_path, FILES)
    with (tmp_path / "docker-compose.yaml").open("a") as file:
        file.write(f"---\n{json.dumps({'services': cases})}\n")
    model = read(tmp_path)
    read_env_files(model, VARIABLES)
    # Elsewhere, so that it has neither the `.env` nor relative paths to go by.
    write_files(
        tmp_path, {"ours/model.json": json.dumps(map_text(model, lambda text: text.replace("$", "$$")))}
    )
    assert config(tmp_path / "ours/model.json") == config(tmp_path / "docker-compose.yaml")
