"""Vendors' own programs as agents. They run inside the sandbox, and the key stays outside.

`program` says what a description such as `claude_code` or `codex` holds, and `agent` runs any of them.
"""
