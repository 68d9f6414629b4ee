"""Each folder here holds files that one release wrote, and the last what its docs showed. Never edit one."""

import json
from pathlib import Path

import onnx
import pytest

import onnxlens
import onnxlens.api
from released.surface import ROOT, surface

MACS = 10 * 6 + 6 * 4  # of model.onnx, for each sample


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*/model.onnx")), ids=lambda path: path.parent.name)
def release(request):
    return request.param.parent


def needed_arguments(lines):
    """An argument may stop being needed, but none may start."""
    parts = (line.removesuffix(")").partition(" needs (") for line in lines)
    return {path: set(filter(None, names.split(", "))) for path, found, names in parts if found}


def is_named(line, changelog):
    """A class or a method stands for its members and its arguments."""
    name = line.partition("(")[0].split()[-1].removeprefix("onnxlens.api.")
    owner = name.partition(".")[0]
    return f"`{name}`" in changelog or (
        f"`{owner}`" in changelog and not hasattr(onnxlens.api, owner) and not hasattr(onnxlens, owner)
    )


def test_all_that_was_documented_still_is_offered_or_is_in_the_changelog():
    (pinned,) = Path(__file__).parent.glob("*/surface.txt")
    before, now = set(pinned.read_text().splitlines()), surface()
    needed_before, needed_now = needed_arguments(before), needed_arguments(now)
    gone = [line for line in before - now if " needs (" not in line]
    changelog = (ROOT / "CHANGELOG.md").read_text()
    assert sorted(line for line in gone if not is_named(line, changelog)) == []
    assert [path for path, names in needed_before.items() if not needed_now.get(path, names) <= names] == []


@pytest.mark.parametrize(("name", "batch"), [("open.json", 7), ("bound.json", 2), ("report.json", 2)])
def test_baselines_open(release, name, batch):
    growth = {"macs": 0, "nodes": 0, "parameters": 0}
    report = onnxlens.check(release / "model.onnx", baseline=release / name, max_increase=growth, dims={"batch": batch})
    assert [result.baseline for result in report.results] == [batch * MACS, 3, MACS]
    assert report.passed


def test_budgets_open(release, cli):
    result = cli("check", release / "model.onnx", "--config", release / "pyproject.toml", "--format", "json")
    limits = [(budget["quantity"], budget["limit"]) for budget in json.loads(result.out)["budgets"]]
    assert limits == [("macs", 1000), ("weight_bytes", 1024), ("macs", 3 * MACS), ("partitions", 1)]
    assert result.code == 0


@pytest.mark.parametrize(
    ("name", "refused", "caveat"),
    [
        ("npu.toml", {"/body/MatMul": "input B must have no axis longer than 8"}, "Small weights only."),
        ("npu.md", {"/body/Relu": "the op is not supported"}, "Weights must be constant."),
    ],
)
def test_provider_tables_open(release, name, refused, caveat):
    (result,) = onnxlens.partition(release / "model.onnx", release / name, optimize=False).providers
    assert {rejection.node: rejection.reason for rejection in result.rejected} == refused
    assert caveat in result.warnings[0]


def test_a_tables_rules_are_mappings_as_written(release):
    table = onnxlens.api.ProviderTable.read(release / "npu.toml")
    assert table.rules["", "Relu"] == {"types": ["float32"], "all_inputs": {"known_rank": True}}
    by_hand = onnxlens.api.ProviderTable(name="npu", rules={("", "Relu"): {"ranks": [4]}})
    (result,) = onnxlens.partition(release / "model.onnx", by_hand.checker(), optimize=False).providers
    assert result.rejected[1].reason == "input X must have rank 4, not 2"


def test_an_annotated_model_opens_and_keeps_its_keys(release, tmp_path):
    def annotations(path):
        proto = onnx.load(path)
        holders = [proto, proto.graph, *proto.graph.node, *proto.graph.initializer, *proto.graph.value_info]
        return [{entry.key: entry.value for entry in holder.metadata_props} for holder in holders]

    onnxlens.annotate(release / "annotated.onnx", tmp_path / "again.onnx")
    assert annotations(tmp_path / "again.onnx") == annotations(release / "annotated.onnx")
    assert annotations(tmp_path / "again.onnx")[0]["onnxlens.macs"] == f"{MACS}*batch"
