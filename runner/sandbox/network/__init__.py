"""The relay that is a sandbox's only way out, and its rules."""
