import json
import shlex

import numpy as np
import onnx
import pytest

import onnxlens
from onnxlens.api import Fault, Fix, LintRule, hookimpl
from onnxlens.testing import assert_lint_rule
from toys import SAMPLE, floats, model, run, saved

FROZEN = model("(float[batch,8,4] x) => (float[batch,32] y) { [flatten] y = Reshape(x, s) }", s=[1, 32])
BROKEN = model("(float[2] x) => (float[2] y) { y = Mul(x, k) }", k=np.float64(2))
HARD = model("(float[2] x) => (float[2] y) { [hard] y = HardSigmoid(x) }")
PLAIN = model("(float[2] x) => (float[2] y) { y = Relu(x) }", 17, 8)


@pytest.fixture
def frozen(tmp_path):
    return saved(FROZEN, tmp_path / "frozen.onnx")


def with_rule(find, severity="warning"):
    class Plugin:
        @hookimpl
        def onnxlens_lint_rules(self):
            yield LintRule(name="mine", severity=severity, find=find)

    return onnxlens.Registry([Plugin()])


def hard_sigmoids(view):
    return [Fault("It is slow.", node.name, fix=Fix("expand-hard-sigmoid")) for node in view.nodes("HardSigmoid")]


def test_a_healthy_model_gets_one_line(cli):
    assert cli("lint", SAMPLE) == (0, "sample.onnx: no faults; loads in ONNX Runtime 1.16\n", "")


def test_exit_codes(cli, frozen, tmp_path):
    assert cli("lint", frozen).code == 0
    assert cli("lint", frozen, "--strict").code == 1
    assert cli("lint", frozen, "--strict", "--ignore=unused,fixed-size").code == 0
    assert cli("lint", saved(BROKEN, tmp_path / "broken.onnx")).code == 1
    assert cli("lint", tmp_path / "absent.onnx").code == 2


@pytest.mark.parametrize(("flag", "words"), [("--ignore=fixed-sise", "'fixed-size'"), ("--ort-version=0.9", "1.16")])
def test_bad_flags(cli, frozen, flag, words):
    result = cli("lint", frozen, flag)
    assert result.code == 2
    assert words in result.err


def test_several_models(cli, frozen, tmp_path):
    result = cli("lint", frozen, tmp_path / "absent.onnx", SAMPLE, "--format=json")
    assert result.code == 2
    assert [len(each.get("findings", "?!")) for each in json.loads(result.out)] == [1, 2, 0]
    assert cli("lint", SAMPLE, saved(BROKEN, tmp_path / "broken.onnx")).code == 1


def test_many_findings_of_one_kind_are_one_row():
    nodes = " ".join(f"v{i + 1} = Dropout(v{i}, p, on)" for i in range(40))
    report = onnxlens.lint(model(f"(float[2] v0) => (float[2] v40) {{ {nodes} }}", p=np.float32(0.5), on=True))
    assert len(report.findings) == 40
    assert str(report).count("[training-mode]") == 1
    assert "(and 39 more)" in str(report)


def test_the_commands_mend_everything_in_one_file(cli, tmp_path):
    weight = floats(32, 32)
    weight[:8] = 1e-41
    text = """(float[batch,8,4] x, float[32,32] w) => (float[batch,32] y) {
        r = Reshape(x, s) d = Dropout(r, p, on) m = MatMul(d, w) y = Gelu(m) }"""
    proto = model(text, 20, s=[1, 32], p=np.float32(0.5), on=True, w=weight)
    proto.graph.node[0].doc_string = "/home/someone/net.py(3): forward"
    report = onnxlens.lint(saved(proto, tmp_path / "m.onnx"), ort_version="1.16")
    assert len({finding.rule for finding in report.findings}) == 6
    for command in report.commands:
        assert cli(*shlex.split(command)[1:]).code == 0
    mended = tmp_path / "m.mended.onnx"
    assert onnxlens.lint(mended, ort_version="1.16").findings == ()
    assert run(str(mended), x=floats(3, 8, 4))[0].shape == (3, 32)


def test_the_model_is_never_run(monkeypatch, frozen):
    monkeypatch.setattr("onnxlens.runtime.session.Session.__init__", lambda *_: pytest.fail("It was run."))
    assert onnxlens.lint(frozen).findings[0].fix


def test_a_plugins_rule():
    registry = with_rule(hard_sigmoids)
    assert [fault.node for fault in assert_lint_rule("mine", HARD, PLAIN, registry=registry)] == ["hard"]
    (finding,) = onnxlens.lint(HARD, registry=registry).findings
    assert finding.fix == "onnxlens transform expand-hard-sigmoid model.onnx -o model.expand.onnx"


@pytest.mark.parametrize(
    ("find", "words"),
    [
        (lambda view: [], "finds nothing"),
        (lambda view: [Fault("Always.")], "false alarm"),
        (lambda view: [Fault("Slow.", fix=Fix("strip")) for _ in view.nodes("HardSigmoid")], "still finds"),
    ],
)
def test_the_assertion_fails_a_bad_rule(find, words):
    with pytest.raises(AssertionError, match=words):
        assert_lint_rule("mine", HARD, PLAIN, registry=with_rule(find))


@pytest.mark.parametrize("find", [lambda view: 1 / 0, lambda view: ["text"]])
def test_a_rule_that_fails_is_not_a_pass(find):
    with pytest.warns(onnxlens.PluginWarning):
        report = onnxlens.lint(PLAIN, registry=with_rule(find), strict=True)
    assert list(report.unchecked) == ["mine"]
    assert not report.passed


def test_a_rule_cannot_change_the_model():
    def vandal(view):
        del view.proto.graph.node[:]
        return ()

    proto = onnx.load(SAMPLE)
    onnxlens.lint(proto, registry=with_rule(vandal))
    assert proto == onnx.load(SAMPLE)


def test_report_shows_the_findings_first(frozen):
    report = onnxlens.report(frozen, "nnapi", dims={"batch": 1}, advice=False)
    assert report.sections()[0].key == "lint_warnings"
    page = report.render("html")
    assert page.index("[fixed-size]") < page.index('id="figures"')


def test_cost_points_to_lint(cli, frozen):
    assert "onnxlens lint" in cli("cost", frozen, "--dim=batch=2").err


def test_check_gates_on_findings(cli, frozen):
    assert cli("check", frozen, "--lint=errors").code == 0
    assert cli("check", frozen, "--lint=warnings", "--lint-ignore=fixed-size").code == 0
    assert cli("check", frozen, "--lint=all").code == 2
    result = cli("check", frozen, "--lint=warnings", "--dim=batch=1", "--max=nodes=9")
    assert result.code == 1
    assert "free-batch" in result.out


def test_a_project_gates_on_findings(frozen, tmp_path):
    saved(FROZEN, tmp_path / "excused.onnx")
    (config := tmp_path / "pyproject.toml").write_text("""
        [tool.onnxlens]
        lint = "warnings"
        models."frozen.onnx" = {}
        models."excused.onnx" = { lint_ignore = ["fixed-size"] }
    """)
    report = onnxlens.check_project(config=config)
    assert [bool(outcome.failures) for outcome in report.models] == [True, False]
    assert "[fixed-size]" in str(report)
