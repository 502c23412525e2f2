"""Run each topic's `measure()` and print its figures as a Markdown table."""

import importlib
import os
import pkgutil
import sys

import benchmarks
from benchmarks.figures import Figure


def row(figure: Figure) -> str:
    median = f"{figure.median:,.4g} {figure.unit}" if figure.samples else ""
    samples = figure.samples
    spread = f"{min(samples):,.4g} to {max(samples):,.4g} (n={len(samples)})" if len(samples) > 1 else ""
    return f"| {figure.name} | {median} | {spread} | {figure.verdict} | {figure.note} |"


def main() -> None:
    # An engine that is there for the race would otherwise become every topic's back end.
    os.environ.setdefault("RUNNER_BACKEND", "native")
    names = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name != "__main__"]
    modules = {name: importlib.import_module(f"benchmarks.{name}") for name in names}
    topics = {name: module.measure for name, module in modules.items() if hasattr(module, "measure")}
    if unknown := set(sys.argv[1:]) - set(topics):
        sys.exit(f"No such topic: {', '.join(unknown)}. Choose from {', '.join(topics)}.")
    for name in sys.argv[1:] or topics:
        print(f"\n### {name}\n\n| What | Median | Range | Target | Note |\n|---|---|---|---|---|", flush=True)
        for figure in topics[name]():
            print(row(figure), flush=True)


main()
