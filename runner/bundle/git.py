"""`git+URL[@REF][#FOLDER]`: fetching one commit's files into the cache, with the user's own git."""

import hashlib
import os
import re
import subprocess
import tempfile
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from runner.bundle.origin import CHECKOUT_FILE, COMMIT, Checkout, cache, checkout_of
from runner.common.errors import InputError, MachineError, RunnerWarning
from runner.common.files import write_atomic
from runner.common.locks import exclusive

PREFIX = "git+"
_URL = re.compile(r"([a-z][a-z0-9+]*://)(?:([^/]*)@)?([^?]*)(?:\?(.*))?", re.DOTALL | re.IGNORECASE)
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_LONGEST_POINTER = 1024
# The files come out as they were committed, and no filter program runs.
_ATTRIBUTES = "* -filter -text -ident -working-tree-encoding\n"
# Set inside a hook, where they would turn our commands on the user's own repository.
_REPOSITORY_VARIABLES = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|\w*OBJECT_DIRECTOR\w+|NAMESPACE)"
)


@dataclass(frozen=True)
class GitSource:
    # As it was given, perhaps with a credential.
    url: str = field(repr=False)
    ref: str = "HEAD"
    folder: str = ""

    @property
    def public_url(self) -> str:
        """The URL with no credential, and with a local path made absolute. Only this is saved or shown."""
        if not (match := _URL.fullmatch(self.url)):
            return self.url if ":" in self.url.partition("/")[0] else _absolute(self.url)
        # Over SSH the user's name is part of the address. Over HTTP it is often a token.
        user = f"{match[2].partition(':')[0]}@" if match[2] and "ssh" in match[1] else ""
        return f"{match[1]}{user}{match[3].rstrip('/')}"

    @property
    def secrets(self) -> list[str]:
        match = _URL.fullmatch(self.url)
        if not match:
            return []
        parts = [*(match[2] or "").split(":")["ssh" in match[1] :], match[4]]
        return [spelling for part in filter(None, parts) for spelling in (part, unquote(part))]


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def parse_source(text: str) -> GitSource:
    url, _, folder = text.removeprefix(PREFIX).partition("#")
    # A `Path` has made one slash of several.
    url = re.sub(r"^(https?|ssh|git):/(?!/)", r"\1://", re.sub(r"^file:/(?!/)", "file:///", url))
    # An `@` before the repository's path belongs to a user's name.
    host = re.match(r"[a-z+]+://[^/]*|[^/:]+:", url)
    start = host.end() if host else 0
    path, at, ref = url[start:].rpartition("@")
    return GitSource(url[:start] + path, ref or "HEAD", folder) if at else GitSource(url, "HEAD", folder)


def fetch(source: GitSource) -> Path:
    """The source's folder in the cache. Only a commit that is not there yet is fetched."""
    if not source.url or source.url.startswith("-") or not source.url.isprintable():
        raise InputError(f"{source.public_url!r} is no URL of a repository. Write git+URL[@REF][#FOLDER].")
    if not re.fullmatch(r"\w[^\s:*?\[\\^~\0]*", source.ref):
        raise InputError(f"{source.public_url}: the part after @ is no branch, tag or commit. Correct it.")
    repository = cache() / _hash(source.public_url)
    home = repository / _commit_of(source, repository)
    if not home.is_dir():
        with exclusive(f"dataset-{repository.name}", lambda: None):
            if not home.is_dir():
                _check_out(source, home)
    return folder_in(home / _name_of(source), source.folder)


def folder_in(top: Path, name: str) -> Path:
    """A path in a checkout. Neither `..` nor a link may lead out of it."""
    path = Path(os.path.realpath(top / name)) if "\0" not in name else top.parent
    if path.is_relative_to(top) and path.exists():
        return path
    found = checkout_of(top)
    where = f"{found[0].url} at {found[0].commit[:12]}" if found else top
    cause = f"has no {name}" if path.is_relative_to(top) else f"does not hold {name}, which leads out of it"
    raise InputError(f"{where} {cause}. Name a path from the top of the repository.")


def _hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _name_of(source: GitSource) -> str:
    """The name that a clone would have, and so that of a bundle at the top."""
    last = re.split(r"[/:]", source.public_url.removesuffix("/.git"))[-1].removesuffix(".git")
    return re.sub(r"[^\w.-]", "-", last).replace(CHECKOUT_FILE, "").strip(".")[:100] or "repository"


def _commit_of(source: GitSource, repository: Path) -> str:
    """Where the ref points now. If the repository cannot be asked, where it pointed last time."""
    ref = source.ref
    if re.fullmatch(COMMIT, ref.lower()):
        return ref.lower()
    short = re.fullmatch(r"[0-9a-f]{7,39}", ref)
    if short and len(cached := list(repository.glob(f"{ref}*"))) == 1:
        return cached[0].name
    last_seen = repository / f"ref-{_hash(ref)}"
    try:
        listed = _git(source, "ls-remote", "--", source.url, ref, f"{ref}^{{}}")
    except InputError as error:
        commit = last_seen.read_text() if last_seen.is_file() else None
        if not commit or not (repository / commit).is_dir():
            raise
        warnings.warn(f"Using {commit[:12]}, which {ref} was when last seen. {error}", RunnerWarning, 1)
        return commit
    commits = {name: commit for commit, _, name in (line.partition("\t") for line in listed.splitlines())}
    # In git's own order. With ^{} it is the commit behind an annotated tag.
    for name in (f"{place}{ref}{end}" for place in ("", "refs/tags/", "refs/heads/") for end in ("^{}", "")):
        if name in commits:
            repository.mkdir(parents=True, exist_ok=True)
            write_atomic(last_seen, commits[name])
            return commits[name]
    fix = "Give a commit with all 40 digits." if short else "Name a branch, a tag or a commit after @."
    raise InputError(f"{source.public_url} has no branch or tag named {ref}. {fix}")


def _check_out(source: GitSource, home: Path) -> None:
    """Make `home`, which appears only once it is whole. Git's own folder is not kept."""
    home.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=home.parent) as scratch:
        store, commit, top = Path(scratch, "git"), home.name, Path(scratch, "home", _name_of(source))
        top.mkdir(parents=True)
        _git(source, "init", "--quiet", "--bare", "--template=", str(store))
        (store / "info").mkdir()
        (store / "info/attributes").write_text(_ATTRIBUTES)
        inside = f"--git-dir={store}"
        flags = ("--quiet", "--depth=1", "--no-tags", "--no-recurse-submodules", "--no-auto-gc")
        _git(source, inside, "fetch", *flags, "--", source.url, commit)
        _git(source, inside, f"--work-tree={top}", "read-tree", "--no-recurse-submodules", "-mu", commit)
        pointers, submodules = [], []
        for entry in filter(None, _git(source, inside, "ls-tree", "-rlz", commit).split("\0")):
            facts, _, path = entry.partition("\t")
            mode, kind, _, size = facts.split()
            if kind == "commit":
                submodules.append(path)
            elif mode.startswith("100") and int(size) < _LONGEST_POINTER and _is_pointer(top / path):
                pointers.append(path)
        checkout = Checkout(
            url=source.public_url,
            commit=commit,
            name=top.name,
            lfs_pointers=tuple(pointers),
            submodules=tuple(submodules),
        )
        (top.parent / CHECKOUT_FILE).write_text(checkout.model_dump_json(), encoding="utf-8")
        top.parent.rename(home)


def _is_pointer(file: Path) -> bool:
    return file.is_file() and file.read_bytes().startswith(_LFS_POINTER)


def _git(source: GitSource, *arguments: str) -> str:
    settings = [f"core.hooksPath={os.devnull}", "core.fsmonitor=false", "core.sparseCheckout=false"]
    # A helper would store the URL's credential once it had worked.
    settings += ["credential.helper="] if source.secrets else []
    env = {name: value for name, value in os.environ.items() if not _REPOSITORY_VARIABLES.fullmatch(name)}
    # A URL may come from a registry or a job of anyone's, and other protocols run programs.
    env.setdefault("GIT_ALLOW_PROTOCOL", "file:git:http:https:ssh")
    if not os.isatty(0):
        env.setdefault("GIT_TERMINAL_PROMPT", "0")
    argv = ["git", *(word for setting in settings for word in ("-c", setting)), *arguments]
    try:
        done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except FileNotFoundError:
        raise MachineError(f"Fetching {source.public_url} needs the program git. Install it.") from None
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split()).replace(source.url, source.public_url)
        for secret in source.secrets:
            said = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", said)
        raise InputError(
            f"{source.public_url} cannot be fetched at {source.ref}. Check the URL, the ref and your access. "
            f"git said: {said}"
        )
    return done.stdout.decode(errors="replace")
