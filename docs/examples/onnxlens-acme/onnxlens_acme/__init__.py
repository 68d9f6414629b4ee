"""An imaginary vendor's plugin. Its op, com.acme::LowRank(x, down, up), computes (x @ down) @ up."""

from dataclasses import dataclass, field
from pathlib import Path

from onnx import parser

from onnxlens.api import (
    Analysis,
    AnalysisReport,
    Cell,
    Claim,
    Formatter,
    MacCounter,
    Metric,
    ProviderTable,
    ShapeRule,
    Sureness,
    Table,
    Task,
    Tensor,
    Transform,
    amount_cell,
    hookimpl,
    printable,
    product,
    require,
    rewrite,
)


def low_rank_shape(node):
    *leading, width = node.shape(0)
    node.require_equal(width, node.shape(1)[0])
    return Tensor(node.dtype(0), (*leading, node.shape(2)[1]))


@hookimpl
def onnxlens_shape_rules():
    yield ShapeRule(domain="com.acme", op_type="LowRank", infer=low_rank_shape)


def low_rank_macs(node):
    """Each row of x meets every weight once."""
    return product(node.shape(0)[:-1]) * (product(node.shape(1)) + product(node.shape(2)))


@hookimpl
def onnxlens_mac_counters():
    yield MacCounter(domain="com.acme", op_type="LowRank", count=low_rank_macs)


def aligned(node, options):
    rank = node.input(1).shape[1]
    return None if rank % 8 == 0 else f"the rank must be a multiple of 8, not {rank}"


@hookimpl
def onnxlens_ep_checkers():
    yield ProviderTable.read(Path(__file__).with_name("acme-npu.toml"), {"aligned": aligned}).checker()


# With this in the model, any runtime can run the op, and so the fusion can be verified.
DEFINITION = """
<domain: "com.acme", opset_import: ["" : {opset}]>
LowRank (x, down, up) => (y) {{ narrow = MatMul(x, down) y = MatMul(narrow, up) }}
"""


@rewrite(lambda op, x, down, up: op.MatMul(op.MatMul(x, down), up), "pair of MatMuls fused into LowRank")
def fuse_low_rank(op, x, down, up):
    require(op.constant(down).ndim == op.constant(up).ndim == 2, "its weights are not matrices")
    require(op.shape(up)[0] <= op.options.max_rank, f"its rank is above {op.options.max_rank}")
    op.graph.editor.define(parser.parse_function(DEFINITION.format(opset=op.graph.editor.opset)))
    return op.LowRank(x, down, up, domain="com.acme")


@dataclass(frozen=True)
class FuseOptions:
    max_rank: int = field(default=64, metadata={"help": "Leave wider pairs alone."})


@hookimpl
def onnxlens_transforms():
    summary = "Fuse pairs of MatMuls into Acme's LowRank."
    yield Transform(name="acme-fuse", summary=summary, apply=fuse_low_rank, options=FuseOptions, rewrites=["MatMul"])


def tab_separated(report):
    rows = [[report.title]]
    for section in report.sections():
        body = [section.columns, *section.rows] if isinstance(section, Table) else [[line] for line in section.lines]
        rows += [[], [section.title], *filter(None, body)]
    texts = ([printable(cell.text if isinstance(cell, Cell) else cell) for cell in row] for row in rows)
    return "".join("\t".join(row) + "\n" for row in texts)


@hookimpl
def onnxlens_formatters():
    yield Formatter(name="tabs", suffix=".tabs", render=tab_separated)


def sram_needed(model, options):
    symbol = model.cost().symbols[0].name
    peaks = {size: model.totals({symbol: size}).peak_memory_bytes for size in (1, 8, 64)}
    table = Table("Peak memory", (symbol, "Bytes"), [(str(size), amount_cell(peaks[size], "bytes")) for size in peaks])
    return AnalysisReport("acme-sram", "What the NPU must hold", [table], {"peak_bytes": list(peaks.values())})


@hookimpl
def onnxlens_analyses():
    yield Analysis(name="acme-sram", summary="Show the memory that Acme's NPU needs.", run=sram_needed)


def heading_claims(target):
    if "heading" in target.first.outputs:
        yield Claim(["heading"], Sureness.FILES, "its name")


def degrees_apart(expected, got):
    return abs((got - expected + 180) % 360 - 180)


def is_on_course(expected, got):
    return degrees_apart(float(expected), got) <= 5, 1


@hookimpl
def onnxlens_tasks():
    yield Task(
        name="acme-compass",
        claims=heading_claims,
        answer=lambda run, claim: run.outputs["heading"].item(),
        metrics=[Metric(name="headings", compare=is_on_course, counts="headings", default=0.95)],
        proxy=lambda expected, got: degrees_apart(expected, got) ** 2,
        label_metrics=[Metric(name="on_course", compare=is_on_course, counts="headings")],
    )
