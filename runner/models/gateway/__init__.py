"""A proxy between a program in a sandbox and its model. It adds the key, and counts and limits usage.

`server` faces the sandbox, `upstream` faces the provider, and `ledger` keeps the count.
"""
