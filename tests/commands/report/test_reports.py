"""What holds for every kind of report."""

import copy
import pickle

import pytest

import onnxlens
from onnxlens.api import Transform
from onnxlens_commands.assertions import _sample_reports
from toys import SAMPLE, model


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda original: pickle.loads(pickle.dumps(original))])
def test_reports_and_their_error_can_be_copied(duplicate):
    for report in [*_sample_reports(onnxlens.Registry()), onnxlens.report(SAMPLE)]:
        twin = duplicate(report)
        assert twin == report
        assert twin.data() == report.data()
        assert twin.render("csv") == report.render("csv")

    def spoil(editor, options):
        editor.main.nodes("HardSigmoid")[0].CopyFrom(type(editor.proto.graph.node[0])())

    with pytest.raises(onnxlens.VerificationError) as caught:
        onnxlens.transform(SAMPLE, Transform(name="spoil", summary="", apply=spoil))
    twin = duplicate(caught.value)
    assert (str(twin), twin.report) == (str(caught.value), caught.value.report)


def test_the_library_lists_its_functions():
    assert {"cost", "CostReport", "Registry"} <= set(dir(onnxlens))


def test_sections_have_keys():
    sections = [section for report in _sample_reports(onnxlens.Registry()) for section in report.sections()]
    assert [section.title for section in sections if not section.key] == []
    totals = next(section for section in onnxlens.cost(SAMPLE).sections() if section.key == "totals")
    assert (totals.title[:6], totals.columns, totals.rows[0][0]) == ("Totals", (), "MACs")


def test_a_cell_says_whether_it_is_a_lower_bound():
    report = onnxlens.cost(model("(float[1,1000] x) => (y) {a = MatMul(x, w) y = com.example.Odd(a)}", w=(1000, 2)))
    cells = dict(next(section for section in report.sections() if section.key == "totals").rows)
    assert (cells["MACs"].lower_bound, cells["Parameters"].lower_bound) == (True, False)
    assert "MACs,≥ 2000" in report.render("csv")


HARD = model("(float[1,4] x) => (float[1,4] y) { y = HardSigmoid(x) }")


def test_the_conclusion_counts_a_plan_that_ends_in_yes():
    assert onnxlens.report(HARD, "nnapi").partition.conclusion == "Worth trying: nnapi after the plan below."


def test_a_plan_whose_first_command_fails_is_not_offered():
    proto = model("(float[1,4] x) => (float[1,4] y) { z = Sub(x, x) n = Div(z, z) y = HardSigmoid(n) }")
    with pytest.raises(onnxlens.VerificationError, match="No output is finite"):
        onnxlens.transform(proto, "expand-hard-sigmoid")
    report = onnxlens.report(proto, "nnapi")
    assert "onnxlens transform" not in str(report)
    assert "No output is finite" in report.advice[0].refusal
