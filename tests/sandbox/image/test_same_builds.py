"""Each back end must make the same files, modes, owners and variables from the same Dockerfile."""

import os

import pytest

from runner.sandbox.protocol import BuildError, HealthProbe
from tests.support.bundles import write_files
from tests.support.images import build, output, tar, tree

FILES = {
    "a.txt": "a",
    "b.txt": "b",
    "with space": "s",
    "run.sh": "r",
    "dir/c.txt": "c",
    "dir/sub/d.txt": "d",
    "dir/skip.log": "skipped",
    "tests/answer": "hidden",
    ".dockerignore": "**/*.log\n",
    "pack.tgz": tar({"p": None, "p/q": b"q", "p/own": {"uid": 7, "gid": 8, "mode": 0o600}}, "w:gz"),
    "fake.tar": "not a tar",
}
FOLDER = "755 0:0"
DIR = {"c.txt": "644 0:0 c", "link": "-> c.txt", "sub/": "700 0:0", "sub/d.txt": "644 0:0 d"}

CASES = {
    "copy": (
        """
        COPY dir /out/
        COPY *.txt run.sh /out/many/
        COPY ["with space", "/out/new/re named"]
        COPY dir/link /out/followed
        """,
        {
            **DIR,
            "many/": FOLDER,
            "many/a.txt": "644 0:0 a",
            "many/b.txt": "644 0:0 b",
            "many/run.sh": "750 0:0 r",
            "new/": FOLDER,
            "new/re named": "644 0:0 s",
            "followed": "644 0:0 c",
        },
    ),
    "destinations": (
        """
        RUN mkdir -p /out/real && chmod 711 /out/real && ln -s real /out/link
        COPY a.txt /out/real
        COPY dir/sub /out/link
        WORKDIR /out
        WORKDIR rel
        COPY b.txt .
        COPY b.txt ../up
        """,
        {
            "real/": "711 0:0",
            "real/a.txt": "644 0:0 a",
            "real/d.txt": "644 0:0 d",
            "link": "-> real",
            "rel/": FOLDER,
            "rel/b.txt": "644 0:0 b",
            "up": "644 0:0 b",
        },
    ),
    "owners": (
        """
        RUN useradd -u 1234 -m worker && mkdir -m 777 /out
        COPY --chown=worker:staff dir/sub /out/named
        COPY --chown=55 --chmod=600 a.txt /out/
        COPY --chmod=0751 dir/sub /out/
        USER worker
        RUN echo $HOME > /out/home
        COPY b.txt /out/
        """,
        {
            "named/": "755 1234:50",
            "named/d.txt": "644 1234:50 d",
            "a.txt": "600 55:55 a",
            "d.txt": "751 0:0 d",
            "home": "644 1234:1234 /home/worker",
            "b.txt": "644 0:0 b",
        },
    ),
    "add": (
        "ADD pack.tgz /out/\nADD fake.tar /out/",
        {"p/": FOLDER, "p/q": "644 0:0 q", "p/own": "600 7:8", "fake.tar": "644 0:0 not a tar"},
    ),
    "stages": (
        """
        RUN mkdir -p /made/in && echo 1 > /made/in/x.bin && ln /made/in/x.bin /made/hard \\
            && ln -s in /made/to && chown 5:6 /made/hard && chmod 4755 /made/hard
        FROM first AS second
        RUN echo 2 > /made/y.bin
        FROM BASE
        COPY --from=0 /made /out/
        COPY --from=second /made/*.bin /made/to/x.bin /out/picked/
        COPY --from=BASE /etc/shells /tmp/
        """,
        {
            "in/": FOLDER,
            "in/x.bin": "4755 5:6 1",
            "hard": "4755 5:6 1",
            "to": "-> in",
            "picked/": FOLDER,
            "picked/x.bin": "4755 5:6 1",
            "picked/y.bin": "644 0:0 2",
        },
    ),
    "heredocs": (
        """
        ENV WHO=you
        WORKDIR /out
        COPY <<EOF filled
        'hi' $WHO \\$WHO
        EOF
        COPY --chmod=755 <<-"one" <<two ./
        \t$WHO
        \tone
        2
        two
        RUN <<EOF
        # a comment
        echo $WHO > script
        EOF
        RUN cat <<A > first && cat << 'B' > second
        $WHO
        A
        $WHO
        B
        RUN <<EOF
        #!/usr/bin/env python3
        open("program", "w").write(str(6 * 7))
        EOF
        """,
        {
            "filled": "644 0:0 'hi' you $WHO",
            "one": "755 0:0 $WHO",
            "two": "755 0:0 2",
            "script": "644 0:0 you",
            "first": "644 0:0 you",
            "second": "644 0:0 $WHO",
            "program": "644 0:0 42",
        },
    ),
    "the later of ARG and ENV": (
        """
        ENV A=env B=env KEPT=env
        ARG A=arg B=arg KEPT
        ENV B=again COPIED=$A
        ARG DERIVED=$A-$B
        FROM first
        WORKDIR /out/$A
        COPY a.txt $A.txt
        RUN echo $A $B $KEPT $COPIED $DERIVED > seen
        """,
        {"arg/": FOLDER, "arg/arg.txt": "644 0:0 a", "arg/seen": "644 0:0 arg again env arg arg-again"},
    ),
    "cache mounts": (
        """
        WORKDIR /out
        ARG PLACE=/var/cache/deep/down
        RUN --mount=type=cache,target=$PLACE --mount=dst=near,type=cache ls -d near $PLACE > found
        RUN --mount=type=cache,target=/kept,sharing=locked echo 1 > /kept/file
        RUN --mount=type=cache,target=/kept,sharing=locked cat /kept/file > again
        """,
        {"found": "644 0:0 /var/cache/deep/down\nnear", "again": "644 0:0 1"},
    ),
    "an unused stage": (
        """
        FROM BASE AS unused
        RUN --mount=type=ssh --security=insecure false
        ADD git@example.com:a/b.git /
        FROM first
        COPY a.txt /out/
        """,
        {"a.txt": "644 0:0 a"},
    ),
    "shells and deletions": (
        """
        COPY dir /out
        RUN ["sh", "-c", "rm -r /out/sub /out/link && mkdir /out/sub"]
        SHELL ["/bin/bash", "-c"]
        RUN echo {1..3} > /out/c.txt
        """,
        {"sub/": FOLDER, "c.txt": "644 0:0 1 2 3"},
    ),
}


@pytest.fixture
def context(tmp_path):
    write_files(tmp_path, FILES)
    for path in tmp_path.rglob("*"):
        path.chmod({"run.sh": 0o750, "sub": 0o700}.get(path.name, 0o755 if path.is_dir() else 0o644))
    os.symlink("c.txt", tmp_path / "dir/link")
    return tmp_path


@pytest.mark.parametrize("case", CASES)
def test_files(backend, context, case):
    if case in ("owners", "add", "stages") and not backend.abilities.second_user:
        pytest.skip("This machine's sandboxes have a single user.")
    steps, expected = CASES[case]
    text = "\n".join(line.removeprefix(" " * 8) for line in steps.splitlines())
    assert tree(backend, build(backend, context, f"FROM BASE AS first\n{text}\n")) == expected


def test_what_is_ignored_or_hidden_stays_out(backend, context):
    image = build(backend, context, "FROM BASE\nCOPY . /out", hidden=("tests",))
    found = tree(backend, image)
    assert "dir/c.txt" in found
    assert not [name for name in found if "tests" in name or "skip" in name]


def test_variables_and_settings(backend, context):
    dockerfile = """
        ARG IMAGE=BASE
        ARG OUTER=outer UNSEEN=unseen
        FROM $IMAGE
        ARG OUTER
        ARG GIVEN=default
        ARG SHADOWED=argument
        ENV SHADOWED=variable A=1 EMPTY=
        ENV A=2 B=$A C="${MISSING:-two words}" D=${A:+set}${EMPTY:+no} E='$A' F=\\$A G=[$UNSEEN]
        ENV OLD  the old "form"
        ENV PATH=/opt/bin:$PATH
        WORKDIR /${OUTER}
        WORKDIR ../$GIVEN
        RUN echo $OUTER $GIVEN $SHADOWED [$UNSEEN] > seen
        USER root:root
        VOLUME /data
        LABEL a=b
        EXPOSE 80
        ENTRYPOINT exec "$@"
        CMD ["unused"]
        """
    image = build(backend, context, dockerfile, build_args=(("GIVEN", "given"),))
    env = dict(image.env)
    assert env.pop("PATH").startswith("/opt/bin:/usr/local/bin:")
    del env["LANG"], env["PYTHON_VERSION"]
    assert env == {
        "SHADOWED": "variable",
        "A": "2",
        "EMPTY": "",
        "B": "1",
        "C": "two words",
        "D": "set",
        "E": "$A",
        "F": "$A",
        "G": "[]",
        "OLD": "the old form",
    }
    assert (image.workdir, image.user, image.volumes) == ("/given", "root:root", ("/data",))
    assert image.entrypoint == ("/bin/sh", "-c", 'exec "$@"')
    assert output(backend, image, "cat seen; echo $C [$GIVEN]") == "outer given variable []\ntwo words []\n"


def test_an_argument_that_beats_a_variable_stays_out_of_the_image(backend, context):
    image = build(
        backend, context, "FROM BASE\nENV A=env\nARG A\nRUN echo $A > /a", build_args=(("A", "it's $x"),)
    )
    assert output(backend, image, "cat /a; echo $A") == "it's $x\nenv\n"


def test_an_archive_from_windows_is_unpacked(backend, context):
    """Git Bash gives its user the id 197609, which a native sandbox does not have."""
    owner = {"uid": 197609, "gid": 197121}
    packed = tar({"p": {**owner, "type": b"5", "mode": 0o755}, "p/q": owner, "p/half": {"gid": 197121}})
    dockerfile = """
        FROM BASE
        ADD windows.tar /out/added/
        COPY windows.tar /
        RUN tar -C /out -xf /windows.tar && python3 -m tarfile -e /windows.tar /out/python
        """
    found = tree(backend, build(backend, context, dockerfile, {"windows.tar": packed}))
    assert {"p/q", "p/half", "added/p/q", "python/p/q"} <= set(found)


def test_the_command_and_the_health_check_of_each_stage(backend, context):
    dockerfile = """
        FROM BASE AS first
        CMD serve $PORT
        HEALTHCHECK --interval=1m30s --timeout=500ms --start-period=2s --retries=5 CMD test -e "$READY"
        FROM first AS inherits
        SHELL ["/bin/bash", "-c"]
        FROM first AS replaces
        ENTRYPOINT ["env"]
        healthcheck --interval=0s --start-period=1s cmd ["true", "a b"]
        FROM first
        CMD ["own"]
        ENTRYPOINT ["env"]
        HEALTHCHECK NONE
        """
    inherits, replaces, last = (
        build(backend, context, dockerfile, target=target) for target in ("inherits", "replaces", None)
    )
    assert inherits.command == ("/bin/sh", "-c", "serve $PORT")
    assert inherits.health == HealthProbe(("/bin/bash", "-c", 'test -e "$READY"'), 90, 0.5, 2, 5)
    assert (replaces.command, replaces.health) == ((), HealthProbe(("true", "a b"), 30, 30, 1, 3))
    assert (last.command, last.health) == (("own",), None)


def test_building_on_a_built_image(backend, context):
    first = build(
        backend, context, "FROM BASE\nENV A=1\nWORKDIR /out\nCOPY a.txt .\nONBUILD RUN echo b > b.txt"
    )
    second = build(backend, context, f"FROM {first.id}\nRUN echo $A > c")
    assert tree(backend, second) == {"a.txt": "644 0:0 a", "b.txt": "644 0:0 b", "c": "644 0:0 1"}


def test_the_hosts_settings_reach_a_run_and_stay_out_of_the_image(backend, context, monkeypatch):
    (context / "own.pem").write_text("-----BEGIN CERTIFICATE-----\nb3du\n-----END CERTIFICATE-----\n")
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(context / "own.pem"))
    monkeypatch.setenv("PIP_INDEX_URL", "https://index.test")
    dockerfile = (
        'FROM BASE\nRUN grep -qx b3du "$PIP_CERT" && test $PIP_INDEX_URL = https://index.test # FRESH'
    )
    image = build(backend, context, dockerfile)
    assert {"PIP_CERT", "PIP_INDEX_URL"}.isdisjoint(image.env)
    assert output(backend, image, "find /etc /tmp /run -name '*runner*'") == ""


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("RUN echo last wor''ds; exit 7", "last words"),
        ("COPY gone /", "gone"),
        ("COPY dir/skip.log /", "skip"),
    ],
)
def test_a_failure_shows_its_line_and_cause(backend, context, step, message):
    with pytest.raises(BuildError, match=rf"(?s)Dockerfile:3\b.*{message}"):
        build(backend, context, f"FROM BASE\n\n{step}\n")
