"""Finding a Docker engine, connecting to it and calling it."""
