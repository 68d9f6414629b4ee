"""The documentation's commands and code really run, and its links lead somewhere."""

import re
import runpy
import shlex
import shutil

import numpy as np
import onnxruntime
import pytest
from tokenizers import Tokenizer

import onnxlens
from answers import gate, samples_of, table_model
from onnxlens import Registry, api, testing
from onnxlens.api import ProviderTable
from onnxlens_commands.check.config import read_project
from toys import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), *sorted((ROOT / "docs/guides").glob("*.md"))]
TUTORIAL = ROOT / "docs/plugin-tutorial.md"
ACME = ROOT / "docs/examples/onnxlens-acme"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "docs/examples", tmp_path / "docs/examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")], ids=lambda page: page.name)
def test_commands(page, clone, cli):
    for line in "".join(blocks(page, "sh")).splitlines():
        program, *words = shlex.split(line, comments=True)
        as_if_installed = ["--plugin", ACME / "onnxlens_acme/__init__.py"] if "acme" in line or "tabs" in line else []
        result = cli(*words, *as_if_installed * ("--plugin" not in words))
        assert (program, result.code, "warning" in result.err) == ("onnxlens", 0, False), line + result.err


@pytest.mark.parametrize(
    "code", [code for page in PAGES if page != TUTORIAL for code in blocks(page, "python")], ids=len
)
def test_python_prints_what_its_comments_say(code, clone, capsys):
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", code)


def test_the_readme_shows_real_output(clone, cli):
    command, output = blocks(PAGES[0], "sh")[1], blocks(PAGES[0], "text")[0]
    assert cli(*shlex.split(command)[1:]).out.startswith(output)


def test_the_tutorial_shows_the_example_plugin_whole():
    *parts, command, test = blocks(TUTORIAL, "python")
    assert (ACME / "onnxlens_acme/fits.py").read_text() == command
    assert (ACME / "onnxlens_acme/__init__.py").read_text().endswith("\n\n".join(parts))
    assert (ACME / "test_acme.py").read_text().endswith(test)
    assert blocks(TUTORIAL, "toml") == [
        (ACME / name).read_text() for name in ("onnxlens_acme/acme-npu.toml", "pyproject.toml")
    ]


def test_the_example_plugin_passes_its_own_test(install):
    install("acme = onnxlens_acme", group="onnxlens.v1")
    runpy.run_path(ACME / "test_acme.py")["test_the_plugin"]()


def test_the_sample_files_in_the_pages_are_read(tmp_path):
    for page, language, name in (
        ("provider-tables", "toml", "t.toml"),
        ("provider-tables", "markdown", "t.md"),
        ("check", "toml", "c.toml"),
    ):
        (tmp_path / name).write_text(blocks(ROOT / f"docs/{page}.md", language)[0])
    assert all(("", "Conv") in ProviderTable.read(tmp_path / name).rules for name in ("t.toml", "t.md"))
    assert [budget.amount for budget in read_project(tmp_path / "c.toml", Registry()).shared.max.values()] == [2e9, 1]
    (tmp_path / "c.toml").write_text(blocks(ROOT / "docs/check.md", "toml")[1])
    assert len(read_project(tmp_path / "c.toml", Registry()).entries) == 2


def test_links_and_the_table_of_pages():
    local_link = re.compile(r"\]\((?!https://)([^)#]+)")
    links = {(page.parent / target).resolve() for page in PAGES for target in local_link.findall(page.read_text())}
    assert [link for link in links if not link.exists()] == []
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()})" not in PAGES[0].read_text()] == []


@pytest.mark.parametrize("module", [onnxlens, api, testing], ids=lambda module: module.__name__)
def test_every_exported_name_is_described(module):
    """It must be in backticks, in a sentence or a table: an example alone does not say what it is."""
    manual = "".join(page.read_text() for page in PAGES[1:] if page.stem != "architecture")
    prose = re.sub(r"^```.*?^```", "", manual, flags=re.DOTALL | re.MULTILINE)
    quoted = " ".join(re.findall(r"`([^`]+)`", prose))
    assert sorted(set(module.__all__) - set(re.findall(r"\w+", quoted))) == []


def test_every_commands_help_has_an_example(cli):
    commands = re.findall(r"^  (\w+) ", cli("--help").out.partition("Understand:")[2], re.MULTILINE)
    assert len(commands) == 14
    assert all(f"Example: onnxlens {command}" in cli(command, "--help").out for command in commands)


def test_the_example_plugin_s_task():
    registry = Registry([ACME / "onnxlens_acme/__init__.py"])
    headings = np.arange(0, 360, 9, dtype=np.float32)[:, None]
    before, turned, astray = ({"heading": (headings - by) % 360} for by in (0, 2, 6))
    testing.assert_task("acme-compass", table_model(before), table_model(astray), samples_of(before), registry=registry)
    with pytest.raises(AssertionError, match="damaged model passes"):
        testing.assert_task(
            "acme-compass", table_model(before), table_model(turned), samples_of(before), registry=registry
        )
    assert gate(before, turned, registry=registry).passed
    assert "keeps 0 of 40 headings" in gate(before, astray, registry=registry).failures[0]
    assert (
        "100 points"
        in gate(before, astray, headings[:, 0], max_drop={"on_course": "1%"}, registry=registry).failures[0]
    )


def test_the_demo_s_model_has_learnt_its_task():
    folder = ROOT / "docs/examples/reviews"
    tuning, test = (
        [line.split("\t") for line in (folder / name).read_text().splitlines()[1:]]
        for name in ("samples.tsv", "test.tsv")
    )
    encodings = Tokenizer.from_file(str(folder / "tokenizer.json")).encode_batch([text for text, _ in test])
    feed = {
        "input_ids": [each.ids for each in encodings],
        "attention_mask": [each.attention_mask for each in encodings],
    }
    (logits,) = onnxruntime.InferenceSession(folder / "model.onnx").run(None, feed)
    right = logits.argmax(1) == [label == "positive" for _, label in test]
    assert right.mean() > 0.8  # guessing gives 0.5
    assert not {text for text, _ in tuning} & {text for text, _ in test}
