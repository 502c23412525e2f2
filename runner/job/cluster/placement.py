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
from runner.sandbox.protocol import Progress

# Amounts by Ray's names for them: CPU, memory and GPU.
Amounts = Mapping[str, float]
FRESH_SECONDS = 2


@dataclass(frozen=True)
class Node:
    """A machine of the cluster, and the resources that it offers."""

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
    """Lists the cluster's nodes, and reserves room on them."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._lock = progress, threading.Lock()
        self._nodes: dict[str, Node] = {}
        self._read_at = float("-inf")

    def nodes(self, *, including: str | None = None) -> dict[str, Node]:
        """The live nodes that offer CPUs. Every waiting trial asks, so the answer is shared for a moment."""
        with self._lock:
            is_stale = time.monotonic() > self._read_at + FRESH_SECONDS
            if is_stale or (including and including not in self._nodes):
                before, self._nodes, self._read_at = self._nodes, _live_nodes(), time.monotonic()
                for gone in before.keys() - self._nodes.keys():
                    self._progress(f"The node {before[gone].name} has left the cluster.")
            return self._nodes

    @contextmanager
    def reserve(
        self, needs: Amounts, avoid: Collection[str], waiting: Callable[[], object]
    ) -> Iterator[Node]:
        """Hold `needs` on one node. `waiting` is called each second until then, and may raise to give up.

        A placement group does this with no process of its own, and ends with the driver.
        """
        from ray.util import placement_group, placement_group_table, remove_placement_group

        selector = [{"ray.io/node-id": f"!in({','.join(avoid)})"}] if avoid else None
        group = placement_group([dict(needs)], bundle_label_selector=selector)
        try:
            while not group.wait(1):
                waiting()
            node_id = placement_group_table(group)["bundles_to_node_id"].get(0)
            node = self.nodes(including=node_id).get(node_id)
            if node is None:
                raise MachineError("A Ray node was lost just as the trial was placed on it.")
            yield node
        finally:
            remove_placement_group(group)


def _live_nodes() -> dict[str, Node]:
    import ray

    described: Callable[[], list[dict[str, Any]]] = ray.nodes
    nodes = [
        Node(one["NodeID"], f"{one['NodeManagerHostname']} ({one['NodeID'][:8]})", one["Resources"])
        for one in described()
        if one["Alive"] and one["Resources"].get("CPU")
    ]
    return {node.id: node for node in nodes}
