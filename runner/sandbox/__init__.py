"""Containers: one protocol, and the back ends that keep it."""

# Each back end's `Plugin`. The default is the last that is usable here, or else the first.
BACKENDS = {
    "native": "runner.sandbox.native.plugin:NativePlugin",
    "docker": "runner.sandbox.docker.plugin:DockerPlugin",
}
