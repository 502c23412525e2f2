"""Which node a trial goes to. Ray decides, so a job shares the cluster with all else that runs there."""

import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from runner.bundle.task import Task
from runner.common import limits
from runner.common.errors import MachineError
from runner.environment.images import environments_of
from runner.environment.settings import TrialSettings

# Amounts by Ray's names for them: CPU, memory and GPU.
Amounts = Mapping[str, float]
FRESH_SECONDS = 2


@dataclass(frozen=True)
class Machine:
    id: str
    name: str
    has: Amounts

    def room_for(self, needs: Amounts) -> int:
        """How many such trials it holds at once."""
        return min(int(self.has.get(name, 0) / amount + 1e-9) for name, amount in needs.items())


def needs_of(task: Task, settings: TrialSettings) -> Amounts:
    """The most that the agent's sandbox or a verifier's declares. Declaring no CPUs counts as one."""
    declared = [settings.resources(environment) for environment in environments_of(task, settings)]
    needs = {
        "CPU": max(0.01, *(round(one.cpus or 1, 4) for one in declared)),
        "memory": max(one.memory_mb or 0 for one in declared) * limits.MIB,
        "GPU": max(one.gpus for one in declared),
    }
    return {name: amount for name, amount in needs.items() if amount}


def describe(amounts: Amounts) -> str:
    words = {"CPU": ("CPUs", 1), "memory": ("MiB of memory", limits.MIB), "GPU": ("GPUs", 1)}
    return ", ".join(
        f"{round(amounts[name] / unit, 2):,.10g} {noun}"
        for name, (noun, unit) in words.items()
        if name in amounts
    )


class Placement:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._machines: dict[str, Machine] = {}
        self._read_at = float("-inf")

    def machines(self, *, including: str | None = None) -> dict[str, Machine]:
        """The live nodes that offer CPUs. Every waiting trial asks, so the answer is shared for a moment."""
        import ray

        nodes: Callable[[], list[dict[str, Any]]] = ray.nodes
        with self._lock:
            if time.monotonic() > self._read_at + FRESH_SECONDS or (
                including and including not in self._machines
            ):
                self._machines = {
                    node["NodeID"]: Machine(
                        node["NodeID"],
                        f"{node['NodeManagerHostname']} ({node['NodeID'][:8]})",
                        node["Resources"],
                    )
                    for node in nodes()
                    if node["Alive"] and node["Resources"].get("CPU")
                }
                self._read_at = time.monotonic()
            return self._machines

    @contextmanager
    def reserve(
        self, needs: Amounts, avoid: Collection[str], waiting: Callable[[], object]
    ) -> Iterator[Machine]:
        """Hold `needs` on one node. `waiting` is called each second until then, and may raise to give up.

        A placement group does this with no process of its own, and ends with the driver.
        """
        from ray.util import placement_group, placement_group_table, remove_placement_group

        selector = [{"ray.io/node-id": f"!in({','.join(avoid)})"}] if avoid else None
        group = placement_group([dict(needs)], bundle_label_selector=selector)
        try:
            while not group.wait(1):
                waiting()
            node = placement_group_table(group)["bundles_to_node_id"].get(0)
            machine = self.machines(including=node).get(node)
            if machine is None:
                raise MachineError("A Ray node was lost just as the trial was placed on it.")
            yield machine
        finally:
            remove_placement_group(group)
