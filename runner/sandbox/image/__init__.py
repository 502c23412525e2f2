"""Dockerfiles, build contexts, image names and the stand-in base, read once for both back ends."""
