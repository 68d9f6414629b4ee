"""What holds for every kind of report."""

import copy
import pickle

import pytest

import onnxlens
from onnxlens.api import Transform
from onnxlens.testing import _sample_reports
from toys import SAMPLE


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
