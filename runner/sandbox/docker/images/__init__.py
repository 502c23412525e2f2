"""Building and keeping images in a Docker engine."""
