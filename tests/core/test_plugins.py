"""Living with other people's code."""

import functools
import inspect
import json
import textwrap
from types import FunctionType, MethodType

import pytest

import onnxlens
import onnxlens.api
from onnxlens import testing
from toys import ROOT, SAMPLE, model, saved

ODD = model("(float[n,4] x) => (y) {a = com.example.Odd(x) y = MatMul(a, w)}", w=(4, 2))
GOOD = """
    @hookimpl
    def onnxlens_mac_counters():
        yield MacCounter(domain="com.example", op_type="Odd", count=lambda node: 7 * node.shape(0)[0])

    @hookimpl
    def onnxlens_shape_rules():
        yield ShapeRule(domain="com.example", op_type="Odd", infer=lambda node: node.input(0))
"""
MATMUL = """
    @hookimpl
    def onnxlens_mac_counters():
        yield MacCounter(op_type="MatMul", count=lambda node: 1, replaces={})
"""


@pytest.fixture
def plugin(tmp_path):
    def write(code, name="rules"):
        (tmp_path / f"{name}.py").write_text("from onnxlens.api import *\n" + textwrap.dedent(code))
        return tmp_path / f"{name}.py"

    return write


def test_a_file_is_loaded_only_by_its_flag_and_is_named_in_the_report(cli, plugin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words, rules = ["cost", saved(ODD, "m.onnx"), "--format", "json"], plugin(GOOD)
    assert json.loads(cli(*words).out)["complete"] is False
    for result in cli("--plugin", rules, *words), cli(*words, f"--plugin={rules}"):
        report = json.loads(result.out)
        assert (report["totals"]["macs"], report["plugins"]) == ("15*n", ["rules"])


def test_a_plugin_is_disabled_by_flag_or_by_variable(cli, monkeypatch):
    assert cli("cost", SAMPLE, "--strict", "--disable-plugin", "builtin-counters").code == 1
    assert "Did you mean 'builtin-counters'" in cli("cost", SAMPLE, "--disable-plugin", "builtin-counter").err
    monkeypatch.setenv("ONNXLENS_DISABLE_PLUGINS", "absent,builtin-counters")
    assert [info.name for info in onnxlens.plugins().plugins if info.disabled] == ["builtin-counters"]


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import absent_module", "ModuleNotFoundError"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("@hookimpl\ndef onnxlens_mac_counters(registry): return []", "must take no arguments"),
        ("@hookimpl\ndef onnxlens_mac_counter(): return []", "Did you mean 'onnxlens_mac_counters'"),
        ("@hookimpl\ndef onnxlens_mac_counters(): yield 42", "yielded 42"),
        ("@hookimpl\ndef onnxlens_mac_counters(): return 42", "not iterable"),
        ("@hookimpl\ndef onnxlens_mac_counters(): yield MacCounter(op_type=[], count=len)", "op_type cannot be"),
        (
            "@hookimpl\ndef onnxlens_mac_counters():\n yield MacCounter(op_type='Conv', count=len, replaces=True)\n 1 / 0",
            "ZeroDivisionError",
        ),
    ],
)
def test_a_broken_plugin_costs_one_warning(cli, plugin, code, words):
    result = cli("cost", SAMPLE, "--strict", "--plugin", plugin(code), "--plugin", plugin(GOOD, "sound"))
    (warning,) = result.err.splitlines()
    assert result.code == 0
    assert "'rules'" in warning
    assert words in warning
    assert words in " ".join(cli("plugins", "--plugin", plugin(code)).out.split())


@pytest.mark.parametrize("body", ["1 / 0", "'many'", "None", "-1", "2.5", "exit()"])
def test_a_faulty_counter_leaves_its_nodes_uncounted(cli, plugin, body):
    rules = plugin(MATMUL.format(True).replace("node: 1", f"node: {body}"))
    result = cli("cost", SAMPLE, "--format", "json", "--plugin", rules)
    uncounted = json.loads(result.out)["uncounted"]
    assert (len(result.err.splitlines()), {entry["op"] for entry in uncounted}) == (1, {"MatMul"})
    assert "'rules'" in uncounted[0]["reason"]


@pytest.mark.parametrize("body", ["1 / 0", "None", "[3]", "Tensor('float32', ('a', 2))", "Tensor('float32', (0.5,))"])
def test_a_faulty_shape_rule_hides_only_what_follows(cli, plugin, tmp_path, body):
    rules = plugin(GOOD.replace("node.input(0)", body))
    result = cli("cost", saved(ODD, tmp_path / "m.onnx"), "--format", "json", "--plugin", rules)
    report = json.loads(result.out)
    assert (len(result.err.splitlines()), report["totals"]["macs"], len(report["uncounted"])) == (1, "7*n", 1)


def test_faulty_checkers_transforms_and_formatters(cli, plugin, tmp_path):
    rules = plugin("""
        @hookimpl
        def onnxlens_ep_checkers(): yield EpChecker(name="npu", summary="", check=lambda node, options: False)
        @hookimpl
        def onnxlens_transforms(): yield Transform(name="boom", summary="", apply=lambda *_: 1 / 0, rewrites=["HardSigmoid"])
        @hookimpl
        def onnxlens_formatters(): yield Formatter(name="odd", suffix=".odd", render=lambda report: None)
    """)
    for words, code in (
        (["partition", SAMPLE], 0),
        (["advise", SAMPLE, "--ep=nnapi"], 0),
        (["transform", "boom", SAMPLE, "-o", tmp_path / "o.onnx"], 2),
        (["cost", SAMPLE, "--format=odd"], 2),
    ):
        result = cli(*words, "--plugin", rules)
        assert (result.code, result.err.count("warning: The plugin 'rules'")) == (code, 1)
    assert not (tmp_path / "o.onnx").exists()


def test_replacing_a_built_in_must_be_meant(plugin):
    proto = model("(float[4] x) => (y) {y = MatMul(x, x)}")
    assert onnxlens.cost(proto, registry=onnxlens.Registry([plugin(MATMUL.format(True))])).macs == 1
    with pytest.warns(onnxlens.PluginWarning, match="replaces=True"):
        assert onnxlens.cost(proto, registry=onnxlens.Registry([plugin(MATMUL.format(False))])).macs == 4


def test_two_outside_claims_are_an_error_that_names_both(plugin):
    registry = onnxlens.Registry([plugin(GOOD, "first"), plugin(GOOD, "second")])
    with pytest.raises(onnxlens.PluginError, match="'first' and 'second'"):
        onnxlens.cost(ODD, registry=registry)


def test_the_example_plugin_takes_part_in_advice():
    folder = ROOT / "docs/examples/onnxlens-acme"
    registry = onnxlens.Registry([folder / "onnxlens_acme/__init__.py"])
    advice = onnxlens.advise(folder / "low_rank.onnxtxt", "acme-npu", registry=registry)
    assert ([step.transform for step in advice.steps], advice.after.verdict) == (["fix-shapes", "acme-fuse"], "yes")


@pytest.mark.parametrize("name", ["text", "json", "markdown", "csv", "html"])
def test_built_in_formatters_pass_the_kit(name):
    testing.assert_formatter(name)


def test_built_in_rules_and_checkers_pass_the_kit():
    testing.assert_shape_rule(SAMPLE, dims={"height": 37})
    for name in "nnapi", "coreml-neuralnetwork", "coreml-mlprogram":
        assert testing.assert_checker(SAMPLE, name)
    assert testing.assert_checker(SAMPLE, "webgpu") == {}


def test_the_kit_catches_faults(plugin):
    def wrong(code):
        return onnxlens.Registry([plugin(code)])

    concrete_only = wrong(GOOD.replace("7 * node", "(7 if is_static(node.shape(0)) else 8) * node"))
    with pytest.raises(AssertionError, match="got 48 from the formula"):
        testing.assert_counter(ODD, 45, dims={"n": 3}, registry=concrete_only)
    flat = wrong(
        "@hookimpl\ndef onnxlens_shape_rules(): yield ShapeRule(op_type='Transpose', infer=lambda n: n.input(0), replaces=True)"
    )
    with pytest.raises(AssertionError, match=r"inferred as \[2, 3\], but is \[3, 2\]"):
        testing.assert_shape_rule(model("(float[2,3] x) => (y) {y = Transpose(x)}"), registry=flat)

    def restless(editor, options):
        editor.proto.doc_string += "!"
        editor.changed("doc")

    with pytest.raises(AssertionError, match="second application"):
        testing.assert_transform(SAMPLE, onnxlens.api.Transform(name="t", summary="", apply=restless))
    with pytest.raises(AssertionError, match="neither None nor a reason"):
        testing.assert_checker(SAMPLE, onnxlens.api.EpChecker(name="c", summary="", check=lambda *_: ""))
    mute = wrong(
        "@hookimpl\ndef onnxlens_formatters(): yield Formatter(name='f', suffix='.f', render=lambda r: 'x' * (r.kind != 'diff'))"
    )
    with pytest.raises(AssertionError, match="for a diff report"):
        testing.assert_formatter("f", registry=mute)


PUBLIC = {
    onnxlens: """
        advise analyse annotate calibrate check check_project compare cost diff partition plugins profile report sweep transform Registry
        AdviceReport AnnotateReport CalibrationReport CheckReport Comparison CostReport DiffReport FullReport PartitionReport
        lint LintReport optimize OptimizeReport PluginsReport ProfileReport ProjectReport Report SavedDiffReport SweepReport TransformReport
        ModelError OnnxLensError PluginError PluginWarning SizeError UsageError VerificationError
    """,
    onnxlens.api: """
        hookimpl EpChecker Formatter MacCounter ShapeRule Transform SizeError Unknown UsageError
        NodeView Tensor Dim Shape Array ceil_div floor_div is_static maximum minimum product total
        dtype_code dtype_name is_float numpy_dtype Editor GraphEditor Runs UserCode Sample SampleReader Port SampleTarget OnnxLensError read_text naming_full_folder
        ModelError ReadOnlyModel AxisRoles OpenAxis Role Call command JUDGE_FLAGS MEASURE_FLAGS REPORT_FLAGS SAMPLE_FLAGS SIZE_FLAGS ModelPath
        attributes read_amount FLOAT16_GOAL INTEGER_GOAL TARGET_KEY GoalOptions temporary_folder
        Fault Fix LintRule Weight formula graphs_in parts_of plural shape_text substitute symbol_names
        Claim Metric Run Sureness Task TaskTarget COSINE SMALL_CHANNELS SQNR Padding is_mask RunError Group OfferedNode Operand ProviderTable
        Draft Match Matcher Pattern pattern Recipe Rewrite Unsuitable require rewrite
        Placement Quantized qdq_units Written input_role Decode ENDS_KEY ends_of nodes_named
        Obstacle Release obstacles oldest_release releases TypedNode typed_nodes instantiate
        Analysis AnalysisReport CostModel amount_cell LatencyModel Work Cell Note Report Table printable
    """,
    testing: """
        assert_analysis assert_checker assert_counter assert_formatter assert_latency_model assert_shape_rule
        assert_lint_rule assert_task assert_transform
    """,
}


@pytest.mark.parametrize("module", PUBLIC, ids=lambda module: module.__name__)
def test_public_names(module):
    assert sorted(module.__all__) == sorted(PUBLIC[module].split())
    assert all(getattr(module, name) is not None for name in module.__all__)


WRAPPER = """
    @hookimpl(wrapper=True)
    def onnxlens_mac_counters():
        results = yield
        {}
"""
SQUARE = model("(float[4] x) => (y) {y = MatMul(x, x)}")


def test_a_wrapper_sees_and_changes_what_other_plugins_yield(plugin):
    change = "return [[r for rs in results for r in rs if r.op_type != 'MatMul'], [MacCounter(op_type='MatMul', count=lambda _: 9)]]"
    report = onnxlens.cost(SQUARE, registry=onnxlens.Registry([plugin(WRAPPER.format(change))]))
    assert (report.macs, report.plugins) == (9, ("rules",))


@pytest.mark.parametrize("fault", ["results[0].clear(); 1 / 0", "return [[42]]", "return None", "yield"])
def test_a_faulty_wrapper_leaves_the_records_as_they_were(plugin, fault):
    with pytest.warns(onnxlens.PluginWarning, match="'rules' failed in onnxlens_mac_counters"):
        assert onnxlens.cost(SQUARE, registry=onnxlens.Registry([plugin(WRAPPER.format(fault))])).macs == 4


@pytest.mark.parametrize(("marker", "warnings"), [("@hookimpl", 1), ("@hookimpl(optionalhook=True)", 0)])
def test_an_unknown_hook_costs_only_itself(cli, plugin, tmp_path, marker, warnings):
    rules = plugin(f"{GOOD}\n    {marker}\n    def onnxlens_from_the_future(): return []")
    result = cli("cost", saved(ODD, tmp_path / "m.onnx"), "--format", "json", "--plugin", rules)
    assert json.loads(result.out)["totals"]["macs"] == "15*n"
    assert result.err.count("no hook called 'onnxlens_from_the_future'") == warnings


def test_a_fault_on_a_terminal_is_the_formatters(cli, plugin, monkeypatch):
    record = "Formatter(name='odd', suffix='.odd', render=repr, render_terminal=lambda *_: 1 / 0)"
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    result = cli(
        "cost", SAMPLE, "--format=odd", "--plugin", plugin(f"@hookimpl\ndef onnxlens_formatters(): yield {record}")
    )
    assert "error: No report was written: the plugin 'rules' failed on odd: ZeroDivisionError" in result.err


def test_an_option_named_like_a_shared_flag_gets_another(cli, plugin):
    rules = plugin("""
        import dataclasses

        @dataclasses.dataclass
        class Options:
            format: str = "nchw"

        @hookimpl
        def onnxlens_transforms():
            yield Transform(name="layout", summary="", options=Options, apply=lambda editor, o: editor.changed(o.format))
    """)
    result = cli("transform", "layout", SAMPLE, "--transform-format=nhwc", "--format=json", "--plugin", rules)
    assert json.loads(result.out)["applied"][0]["changes"] == {"nhwc": 1}
    assert "The option of layout is --transform-format" in result.err


@pytest.mark.parametrize("module", PUBLIC, ids=lambda module: module.__name__)
def test_all_that_is_public_has_a_docstring(module):
    exported = {name: getattr(module, name) for name in module.__all__}
    classes = [each for each in exported.values() if inspect.isclass(each) and each.__module__.startswith("onnxlens")]
    members = {f"{cls.__name__}.{name}": member for cls in classes for name, member in inspect.getmembers(cls)}
    code = {name: each for name, each in (exported | members).items() if "._" not in name}
    kinds = FunctionType | MethodType | property | functools.cached_property
    assert [name for name, each in code.items() if isinstance(each, kinds) and not inspect.getdoc(each)] == []
    assert [cls for cls in classes if not cls.__doc__ or cls.__doc__.startswith(f"{cls.__name__}(")] == []
