"""The quantities that reports show and budgets limit, by their keys in JSON."""

from typing import Literal, NamedTuple


class Quantity(NamedTuple):
    """What people call a quantity, and what it is measured in."""

    label: str
    unit: Literal["count", "bytes", "ratio", "seconds"]


TOTALS = {
    "macs": Quantity("MACs", "count"),
    "flops": Quantity("FLOPs", "count"),
    "parameters": Quantity("Parameters", "count"),
    "weight_bytes": Quantity("Weights", "bytes"),
    "model_bytes": Quantity("Model size", "bytes"),
    "memory_traffic_bytes": Quantity("Memory traffic", "bytes"),
    "peak_activation_bytes": Quantity("Peak activations", "bytes"),
    "derived_weight_bytes": Quantity("Derived weights", "bytes"),
    "peak_memory_bytes": Quantity("Peak memory", "bytes"),
    "intensity": Quantity("FLOPs per byte", "ratio"),
}
COMPARED = [name for name in TOTALS if name not in ("weight_bytes", "derived_weight_bytes")]
"""The totals that a diff shows."""
QUANTITIES = {
    **TOTALS,
    "nodes": Quantity("Nodes", "count"),
    "partitions": Quantity("Partitions", "count"),
    "copies": Quantity("Copies", "count"),
    "latency": Quantity("Estimated latency", "seconds"),
}
ON_PROVIDER = "partitions", "copies"
"""The quantities that a model has once for each provider."""
