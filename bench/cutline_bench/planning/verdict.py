"""A plan's conclusion in words."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from cutline_bench.planning.load import Deployment, Requirements

#: Returns the deployments of Cutline and of sorted sets, with None for a design that has none.
type DeploymentFinder = Callable[[Requirements], Sequence[Deployment | None]]

#: The crossover search scales the load by this factor per step, up to 1,000 times in each direction.
_LOAD_STEP, _LOAD_STEPS = 1.25, 31


class _DesignComparison:
    def __init__(self, requirements: Requirements, find_deployments: DeploymentFinder) -> None:
        self.requirements, self.deployments = requirements, find_deployments(requirements)
        # A deployment fixed by `shards` can be overloaded.
        self.cutline_nodes, self.baseline_nodes = (
            deployment.nodes
            if deployment and deployment.load.busiest_cores <= requirements.fill
            else math.inf
            for deployment in self.deployments
        )
        self.winner: str | None = None
        if self.cutline_nodes != self.baseline_nodes:
            self.winner = "Cutline" if self.cutline_nodes < self.baseline_nodes else "sorted sets"

    def __str__(self) -> str:
        min_nodes = min(self.cutline_nodes, self.baseline_nodes)
        if min_nodes == math.inf:
            return "neither design can serve it"
        if not self.winner:
            words = f"both designs need {_format_nodes(min_nodes)}"
        elif math.inf in (self.cutline_nodes, self.baseline_nodes):
            words = f"only {self.winner} can serve it, on {_format_nodes(min_nodes)}"
        else:
            words = f"Cutline needs {_format_nodes(self.cutline_nodes)}"
            words += f" and sorted sets need {self.baseline_nodes:,}"
        wait_ms = max(deployment.gather_ms for deployment in self.deployments if deployment)
        return words + f" (with gather_ms={wait_ms:g})" * (wait_ms > 0)


def _format_nodes(count: float) -> str:
    return "1 node" if count == 1 else f"{count:,} nodes"


def _describe_crossover(current: _DesignComparison, find_deployments: DeploymentFinder) -> str:
    """Describe the nearest load at which the other design wins or, if there is none, ties."""
    requirements, found = current.requirements, None
    for step in (each for distance in range(1, _LOAD_STEPS + 1) for each in (distance, -distance)):
        factor = _LOAD_STEP**step
        rates = {
            "reads_per_s": requirements.reads_per_s * factor,
            "writes_per_s": requirements.writes_per_s * factor,
        }
        scaled = _DesignComparison(replace(requirements, **rates), find_deployments)  # type: ignore[arg-type]
        if scaled.winner and scaled.winner != current.winner:
            found = scaled
            break
        if current.winner and not scaled.winner and scaled.cutline_nodes < math.inf:
            found = found or scaled
    if not found:
        return "That does not reverse between a thousandth of this load and a thousand times it."
    return (
        f"That changes at about {found.requirements.writes_per_s:,.0f} writes and "
        f"{found.requirements.reads_per_s:,.0f} reads a second, where {found}."
    )


def build_verdict(requirements: Requirements, find_deployments: DeploymentFinder) -> str:
    current = _DesignComparison(requirements, find_deployments)
    if current.winner:
        choice = f"Choose {current.winner}"
    else:
        choice = "It is a draw" if current.cutline_nodes < math.inf else "No plan fits"
    sentences = [f"{choice}: at this load, {current}."]
    api_cores = max(
        (deployment.load.api_cores for deployment in current.deployments if deployment), default=0
    )
    if requirements.clients and api_cores > requirements.clients:
        sentences.append(
            f"But the API would keep {api_cores:.1f} cores busy, so it needs more processes than --clients."
        )
    if not requirements.shards and requirements.reads_per_s + requirements.writes_per_s:
        sentences.append(_describe_crossover(current, find_deployments))
    if requirements.reads_per_s and not requirements.max_age:
        cached = _DesignComparison(replace(requirements, max_age=True), find_deployments)
        sentences.append(f"If answers may be a second old (--max-age), {cached}.")
    return " ".join(sentences)
