"""The install cache: what the install commands at the start of a test.sh write, made once for an image."""
