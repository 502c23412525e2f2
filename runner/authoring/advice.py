"""Fixes that both `review` and `validate` name."""

# Run in a repository, it keeps the files and drops every commit, tag, stash and reflog.
FRESH_HISTORY = (
    "rm -rf .git && git init -q && git add -A && "
    "git -c user.name=task -c user.email=task@example.com commit -qm start"
)
