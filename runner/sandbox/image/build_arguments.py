"""What both builders make of a Dockerfile's ARG lines."""

from collections.abc import Callable, Mapping

from runner.bundle.dockerfile import Instruction


class Arguments:
    def __init__(self, given: Mapping[str, str], architecture: str) -> None:
        self._given, self.architecture = given, architecture
        # Those declared before the first FROM. BuildKit sets these by itself.
        own = {"PLATFORM": f"linux/{architecture}", "OS": "linux", "ARCH": architecture, "VARIANT": ""}
        self.globals = {side + name: value for side in ("BUILD", "TARGET") for name, value in own.items()}

    def declare(
        self,
        line: Instruction,
        declared: dict[str, str],
        env: Mapping[str, str],
        expand: Callable[[str, Mapping[str, str]], str],
    ) -> None:
        """Add an ARG line's values to `declared`, which is a stage's arguments or `globals`."""
        for name, default in line.pairs:
            if name in self._given:
                declared[name] = self._given[name]
            elif default is not None:
                declared[name] = expand(default, {**declared, **env})
            elif name in self.globals:
                declared[name] = self.globals[name]
