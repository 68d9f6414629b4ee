import json

import pytest

import onnxlens
from onnxlens_commands.check.budgets import Budget
from onnxlens_commands.check.formulas import evaluate_formula
from toys import model, saved


def two_layers(width, batch="batch"):
    proto = model(
        f"(float[{batch},10] x) => (y) {{a = MatMul(x, w) b = Erf(a) y = MatMul(b, v)}}", w=(10, 10), v=(10, width)
    )
    proto.graph.node[0].name, proto.graph.node[2].name = "/body/MatMul", "/head/MatMul"
    return proto


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(two_layers(10), "old.onnx")  # 200 MACs a sample
    saved(two_layers(11, batch="N"), "new.onnx")  # 210
    return tmp_path


@pytest.mark.parametrize(
    ("quantity", "written", "number"),
    [
        ("macs", "2G", 2e9),
        ("macs", "1.5 m", 1.5e6),
        ("macs", "1,000", 1000),
        ("macs", 2e9, 2e9),
        ("macs", "2e9", 2e9),
        ("model_bytes", "512MiB", 2**29),
        ("model_bytes", "5MB", 5e6),
    ],
)
def test_amounts(quantity, written, number):
    assert Budget.read(quantity, written).amount == number


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        ("--dim batch=2 --max macs=400", 0, ""),
        ("--dim batch=2 --max macs=399", 1, "macs is over budget: 400 against a limit of 399"),
        ("--max parameters=200", 0, ""),
        ("--max macs=1G", 2, "--dim batch=N"),
        ("--max macs=1G --run --value x=1", 2, "--dim batch=N"),
        ("--max macs=1G --run --dim batch=1", 2, "made-up inputs"),
        ("--max macs=1G --run --dim batch=1 --value x=1", 0, ""),
        ("--dim batch=1 --max partitions=2 --ep nnapi", 0, ""),
        ("--dim batch=1 --max partitions=1 --ep nnapi", 1, "partitions on nnapi is over budget"),
        ("--max partitions=1 --ep nnapi", 1, "takes nothing"),
        ("--max partitions=1", 2, "needs a provider"),
        ("--max mcas=1", 2, "Did you mean 'macs'"),
        ("--max macs=1,5G", 2, "such as 2G"),
        ("--max macs=5%", 2, "such as 2G"),
        ("--max macs=2GiB", 2, "such as 2G"),
        ("--baseline new.onnx --max-increase macs=0.05", 2, "like 5%"),
        ("--max-increase macs=5%", 2, "go together"),
        ("", 2, "no budget"),
    ],
)
def test_exit_codes(cli, here, flags, code, words):
    result = cli("check", "old.onnx", *flags.split())
    assert result.code == code
    assert words in result.err


@pytest.mark.parametrize("baseline", ["old.onnx", "cost.json", "report.json"])
def test_growth_names_the_module(cli, here, baseline):
    for command in "cost", "report":
        cli(command, "old.onnx", "-o", f"{command}.json")
    flags = ["check", "new.onnx", "--shape", "x=3,10", "--baseline", baseline, "--format", "json", "--max-increase"]
    assert [cli(*flags, amount).code for amount in ("macs=5%", "macs=30", "macs=29")] == [0, 0, 1]
    (budget,) = json.loads(cli(*flags, "macs=4.9%").out)["budgets"]
    assert (budget["passed"], budget["baseline"], budget["modules"]) == (False, 600, {"head": 30})


def test_a_baseline_from_other_sizes_is_refused(cli, here):
    cli("cost", "old.onnx", "--dim", "batch=8", "-o", "old.json")
    code, _, err = cli("check", "old.onnx", "--dim", "batch=1", "--baseline", "old.json", "--max-increase", "macs=5%")
    assert code == 2
    assert "saved at batch=8" in err


def test_ignorance_never_passes():
    report = onnxlens.check(model("(float[2] x) => (float[2] y) {y = com.example.Odd(x)}"), max={"parameters": "1G"})
    assert (report.passed, report.results[0].passed) == (False, True)
    strings = model("(string[2] x) => (y) {y = Identity(x)}")
    assert "not known" in onnxlens.check(strings, max={"peak_memory_bytes": "1GiB"}).failures[0]


@pytest.mark.parametrize(
    "formula",
    ["__import__('os').getcwd()", "(1).real", "9**9**9", "[1]", "1 << 9", "1//0", "max()", "-" * 9000 + "1", None],
)
def test_a_baselines_formula_is_never_run(cli, here, formula):
    data = json.loads(cli("cost", "old.onnx", "--format", "json").out)
    data["totals"]["macs"] = formula
    (here / "old.json").write_text(json.dumps(data))
    code, _, err = cli("check", "old.onnx", "--dim", "batch=1", "--baseline", "old.json", "--max-increase", "macs=5%")
    assert code == 2
    assert "is damaged" in err


def test_formulas_evaluate_as_python_would():
    assert evaluate_formula("max(3*n**2 - (n + 1)//2, -n % 4, min(n, 2))", {"n": 5}) == 72
    assert evaluate_formula("(6*n)/(4*n)", {"n": 5}) == 1.5
    assert evaluate_formula(" + ".join(["n"] * 2000), {"n": 5}) == 10_000


CONFIG = """[project]
name = "app"

[tool.onnxlens]
baseline = "old.onnx"
shapes = { x = [1, 10] }

[tool.onnxlens.max]
macs = "1K"

[tool.onnxlens.max-increase]
macs = "4%"
"""


def test_budgets_in_pyproject_and_flags_over_them(cli, here, monkeypatch):
    (here / "pyproject.toml").write_text("\ufeff" + CONFIG, newline="\r\n")
    (here / "inner").mkdir()
    monkeypatch.chdir("inner")
    assert cli("check", "../new.onnx").code == 1
    assert cli("check", "../new.onnx", "--max-increase", "macs=5%").code == 0


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("baseline", "basline", "line 5: There is no key called 'basline'"),
        ('macs = "1K"', 'macs = "lots"', "line 9"),
        ('"4%"', "true", "line 12"),
        ("[1, 10]", "[1, -1]", "line 6"),
    ],
)
def test_mistakes_in_pyproject_name_their_line(cli, here, old, new, words):
    (here / "pyproject.toml").write_text(CONFIG.replace(old, new))
    code, _, err = cli("check", "new.onnx")
    assert code == 2
    assert words in err


@pytest.mark.parametrize("form", ["text", "markdown", "html", "json", "csv", "csv-table"])
def test_every_format_says_why_a_budget_fails_though_it_is_not_over(form):
    proto = model("(float[2] x) => (float[2] y) { y = Erf(x) }")
    report = onnxlens.check(proto, max={"partitions": 5}, ep="nnapi")
    assert "the provider takes nothing" in report.render(form)


def test_an_increase_is_shown_with_its_limit_and_baseline(tmp_path):
    def product(columns):
        return model("(float[1,10] x) => (y) { y = MatMul(x, w) }", w=(10, columns))

    old = saved(product(10), tmp_path / "old.onnx")
    report = onnxlens.check(product(12), baseline=old, max_increase={"macs": "5%"})
    assert "120 against a limit of 105, or +20.0% on old.onnx where +5.0% is allowed" in report.failures[0]
    assert "macs increase 120 105 100 +20.0% +5.0% over" in " ".join(str(report).split())
