"""A plan as tables."""

from textwrap import fill

from cutline_bench.planning.costs import ModelInput
from cutline_bench.planning.sizing import CapacityPlan, Sizing
from cutline_bench.report.tables import ReportTable, format_bytes, format_figure

_INPUT_LABELS = ["memory over the model's", "µs a lone write", "µs a lone standing", "µs on each other shard"]
_INPUT_LABELS += ["µs a write among many", "µs a standing among many", "cores to wake a Redis"]


def _format_share(used: float | None) -> str:
    return format_figure(None) if used is None else f"{used:.0%}"


def _format_results(sizing: Sizing) -> dict[str, tuple[str, str]]:
    """Return each formatted result with its basis, keyed by label."""
    limiting = sizing.memory_basis if sizing.limit == "memory" else sizing.cpu_basis
    return {
        "memory, one copy": (format_bytes(sizing.memory_bytes), sizing.memory_basis),
        "a year on": (format_bytes(sizing.aged_memory_bytes), sizing.memory_basis),
        "shards": (format_figure(sizing.shards), limiting),
        "replicas of each": (format_figure(sizing.replicas), limiting),
        "nodes, with replicas": (format_figure(sizing.nodes), limiting),
        "cost": (format_figure(None) if sizing.cost is None else f"{sizing.cost:,.2f}", limiting),
        "a node's memory": (_format_share(sizing.memory_used), sizing.memory_basis),
        "the busiest Redis's CPU": (_format_share(sizing.cpu_used), sizing.cpu_basis),
        "cores busy in Redis": (format_figure(sizing.server_cores), sizing.cpu_basis),
        "cores busy in the API": (format_figure(sizing.api_cores), "assumed"),
        "client processes": (format_figure(sizing.clients), "assumed"),
        "reads a round trip": (format_figure(sizing.gathered), "assumed"),
        "gather_ms": (format_figure(sizing.gather_ms), ""),
        "limited by": (sizing.limit, ""),
    }


def _get_inputs(sizing: Sizing) -> list[ModelInput]:
    return [sizing.memory_correction, *sizing.cpu_us.values(), sizing.waking]


def build_plan_tables(plan: CapacityPlan) -> list[ReportTable]:
    header, left = ["", "Cutline", "", "sorted sets", ""], (0, 2, 4)
    baseline = _format_results(plan.sorted_sets)
    results = [[name, *cells, *baseline[name]] for name, cells in _format_results(plan).items()]
    inputs = [
        [name, format_figure(first.value), first.basis, format_figure(second.value), second.basis]
        for name, first, second in zip(
            _INPUT_LABELS, _get_inputs(plan), _get_inputs(plan.sorted_sets), strict=True
        )
    ]
    sizes = ", ".join(f"{size:,}" for size in plan.needs.dimensions)
    segments = sizes and f", and dimensions of {sizes} values"
    if (regions := plan.needs.regions) > 1:
        segments += f", in {regions} regions. Nodes and cost are of all, and the rest of one"
    advice = "To measure these: cutline-bench run --save FILE, and then --calibration FILE here."
    return [
        ReportTable("What the plan rests on", header, inputs, left, advice * (plan.cpu_basis == "assumed")),
        ReportTable(
            f"{plan.players:,} players with {plan.ids} ids on Redis {plan.server_version}{segments}",
            header,
            results,
            left,
            fill(plan.verdict, 100),
        ),
    ]
