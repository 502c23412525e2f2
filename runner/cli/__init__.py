"""The command line: a module per command, which parses, calls and prints."""

import gc

# Imports and large jobs make many objects that are never garbage. Looking them over less often, from before
# the first import, is a good part of a short command's time.
gc.set_threshold(100_000)
