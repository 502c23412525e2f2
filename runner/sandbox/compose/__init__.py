"""Compose files, read once for both back ends and without Docker's programs."""
