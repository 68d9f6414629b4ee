"""Names from a model stay text in every format."""

import csv
import html
import io
import json

import jsonschema
import pytest

import onnxlens
from onnxlens_commands.assertions import _sample_reports
from toys import ROOT, SAMPLE, model


def rendered(name, format):
    proto = model("(float[3] x) => (y) {y = MatMul(x, w)}", w=(3, 500))
    proto.graph.node[0].name = name
    return onnxlens.cost(proto, by="node").render(format)


def test_text():
    text = rendered("[bold]a\x1b[2J\n\u202e", "text")
    assert "[bold]a\\x1b[2J\\n\\u202e" in text
    assert "\x1b" not in text


def test_wide_characters_keep_columns_aligned():
    heading, row = [line for line in rendered("注意力", "text").splitlines() if "FLOP/B" in line or "100%" in line]
    assert len(row) + 3 == len(heading)


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", 'a,"b"'])
def test_csv(name):
    rows = list(csv.reader(io.StringIO(rendered(name, "csv"))))
    assert [name if name.startswith("a") else f"'{name.strip()}", "1500"] in [row[:2] for row in rows]


def test_markdown():
    text = rendered("a|b\n<img src=x> [l](u) `c` *d* @team https://x.y", "markdown")
    assert r"| a\|b\\n\<img src=x\> \[l\](u) \`c\` \*d\* @<!-- -->team https\://x.y |" in text


def test_html_and_notebooks():
    page = rendered("</script><img src=x>", "html")
    assert "&lt;/script&gt;&lt;img src=x&gt;" in page
    assert "<img" not in page
    report = onnxlens.cost(SAMPLE)
    assert html.escape(report.render("html")) in report._repr_html_()


def test_colour_is_for_terminals_that_want_it():
    report, terminal = onnxlens.cost(SAMPLE), onnxlens.Registry().formatters["text"].render_terminal
    assert ["\x1b[1m" in terminal(report, 100, colour) for colour in (True, False)] == [True, False]


def every_kind_of_report():
    decoder = model(
        """(float[1,seq,4] inputs_embeds, float[1,1,past,4] past_key) => (y, present_key) {
            y = Unsqueeze(inputs_embeds, heads) present_key = Concat<axis=2>(past_key, y)
        }""",
        heads=[1],
    )
    calibration = onnxlens.CalibrationReport(
        name="board",
        output="board.toml",
        measured_on={},
        graphs=1,
        fit_error=0.1,
        noise=None,
        range=(0.8, 1.25),
        macs_per_second=1,
        bytes_per_second=1,
    )
    return [*_sample_reports(onnxlens.Registry()), onnxlens.analyse(decoder, "llm"), calibration]


def test_every_kind_of_report_meets_the_published_schema():
    schema = json.loads((ROOT / "docs/schema.json").read_text())
    validator = jsonschema.Draft202012Validator(schema)
    reports = [*every_kind_of_report(), onnxlens.report(SAMPLE)]
    for report in reports:
        validator.validate(json.loads(report.render("json")))
    assert {report.kind for report in reports} - {"comparison"} == set(schema["$defs"]["kind"]["enum"]) - {
        "error",
        "pipeline",
    }
    broken = onnxlens.cost(SAMPLE).data()
    del broken["totals"]["macs"]
    assert not validator.is_valid(broken)


def test_the_published_schema_names_every_key():
    schema = json.loads((ROOT / "docs/schema.json").read_text())

    def close(part):
        """Forbid the keys that an object does not list. Those of every report are listed once, at the top."""
        for inner in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
            close(inner)
        if isinstance(part, dict) and part.get("type") == "object" and "properties" in part:
            part["properties"] = {"schema": {}, "kind": {}, **part["properties"]}
            part.setdefault("additionalProperties", False)

    for report in [*every_kind_of_report(), onnxlens.report(SAMPLE)]:
        if report.kind != "comparison":
            own = {"$defs": json.loads(json.dumps(schema["$defs"])), "$ref": f"#/$defs/{report.kind}"}
            close(own["$defs"][report.kind])
            jsonschema.validate(json.loads(report.render("json")), own, jsonschema.Draft202012Validator)


@pytest.mark.parametrize("width", [60, 80])
def test_every_report_fits_the_terminal(width):
    sweep = onnxlens.sweep(
        model("(float[a_very_long_name_for_the_length,4] x) => (y) {y = MatMul(x, w)}", w=(4, 4)),
        "a_very_long_name_for_the_length",
        [7],
    )
    terminal = onnxlens.Registry().formatters["text"].render_terminal
    for report in sweep, onnxlens.report(SAMPLE, advice=False), *every_kind_of_report():
        lines = terminal(report, width, False).splitlines()
        assert [line for line in lines if len(line) > width and not line.startswith("  onnxlens ")] == []
    assert "FLOP/B" in terminal(sweep, width, False)
