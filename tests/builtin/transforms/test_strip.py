import pytest

import onnxlens
from onnxlens.testing import assert_transform
from toys import model

TRACE = 'File "/home/someone/secret/net.py", line 12, in forward\n    return self.head(x)'
SCOPES = "['', 'head', 'linear']"


def exported():
    proto = model(
        """(float[n,2] x) => (float[n,2] y) { m = MatMul(x, w) y = local.F(m) }
        <domain: "local", opset_import: ["" : 18]> F (a) => (b) { b = Relu(a) }""",
        w=(2, 2),
    )
    notes = {"pkg.torch.onnx.stack_trace": TRACE, "pkg.torch.onnx.name_scopes": SCOPES, "namespace": "n", "mine": "1"}
    for key, value in notes.items():
        proto.graph.node[0].metadata_props.add(key=key, value=value)
    proto.functions[0].node[0].doc_string = "C:\\Users\\someone\\secret\\net.py(12): forward"
    proto.graph.input[0].doc_string = "Two features"
    proto.metadata_props.add(key="labels", value="cat,dog")
    return proto


def test_traces_go_and_the_users_notes_and_module_names_stay():
    result = assert_transform(exported(), "strip")
    assert b"secret" not in result.SerializeToString()
    assert [entry.key for entry in result.graph.node[0].metadata_props] == ["pkg.torch.onnx.name_scopes", "mine"]
    assert result.metadata_props == exported().metadata_props
    assert result.graph.input[0].doc_string == "Two features"


def test_all_leaves_no_note():
    data = assert_transform(exported(), "strip", options={"all": True}).SerializeToString()
    assert [word for word in (b"secret", b"cat,dog", b"scopes", b"Two features") if word in data] == []


@pytest.mark.parametrize(
    ("note", "stripped"),
    [
        ("trained on /usr/src/app/coco.yaml for a day", "trained on coco.yaml for a day"),
        ("C:\\Users\\First Last\\runs\\best.pt", "best.pt"),
        ('{"from": "D:\\\\runs\\\\best.pt"}', '{"from": "best.pt"}'),
        ("\\\\server\\share\\best.pt", "best.pt"),
        ("/home/first.last", "..."),
        ("/cluster/team/train.py", "train.py"),
        ("/home/a/x.py and/or more", "x.py and/or more"),
        ("https://example.org/home/models/best.pt", None),
        ("/encoder/layer.0/attention/MatMul", None),
        ("from /cluster/home/u7/acme/run7", "from ..."),
        ("/app/u7/acme/weights", "..."),
        ("/datasets/faces.csv", "faces.csv"),
        ("/Users/u7/OneDrive - Acme Corp/merger/data.yaml", "data.yaml"),
        ("C:\\new\\train.py", "train.py"),
        ('{"template": "Q:\\n{question}\\nA:\\nyes\\nno"}', None),
        ('["/m/0k4j", "/sport/golf", "/Computers/Software/Games"]', None),
        ("src/train.py", None),
        ('["/usr/bin", "/tmp/x", "a"]', None),
        ("POST /data/v1.2/predict", None),
        ("/Users/First van der Last/runs/m.py", "m.py"),
        ("/data/someone/projects/secret", "..."),
        ("~/someone/m.py", "m.py"),
        ("{0: 'a', 1: 'b/c'} 12:30 x:/", None),
    ],
)
def test_a_path_loses_its_folders_in_an_exporters_note_and_stays_in_the_users(note, stripped):
    proto = model('(float[2] x) => (float[2] y) { ["/encoder/Relu"] y = Relu(x) }')
    proto.metadata_props.add(key="about", value=note)
    proto.doc_string = proto.graph.doc_string = note
    assert [finding.fix is not None for finding in onnxlens.lint(proto).findings] == (
        [True, False, False] if stripped else []
    )
    report = onnxlens.transform(proto, "strip")
    result = report.to_proto()
    assert result.graph.doc_string == (stripped or note)
    assert result.doc_string == result.metadata_props[0].value == note
    assert list(report.applied[0].left_alone.values()) == ([("doc_string", "about")] if stripped else [])


def test_the_users_note_goes_if_it_is_named():
    proto = exported()
    proto.doc_string = "from /srv/acme/run7"
    result = onnxlens.transform(proto, "strip", options={"remove": ["doc_string", "mine"]}).to_proto()
    assert not result.doc_string
    assert [entry.key for entry in result.graph.node[0].metadata_props] == ["pkg.torch.onnx.name_scopes"]
    assert result.metadata_props == proto.metadata_props
    with pytest.raises(onnxlens.UsageError, match="no such entry"):
        onnxlens.transform(proto, "strip", options={"remove": ["lables"]})


@pytest.mark.parametrize(
    "place",
    [
        lambda proto, path: setattr(proto, "producer_name", path),
        lambda proto, path: setattr(proto.graph, "name", path),
        lambda proto, path: setattr(proto.graph.node[0], "name", path),
        lambda proto, path: proto.metadata_props.add(key=path, value="1"),
        lambda proto, path: proto.graph.initializer.add(name="s", data_type=8, string_data=[path.encode()]),
    ],
)
def test_lint_finds_a_path_wherever_it_is(place):
    proto = model("(float[2] x) => (float[2] y) { y = Relu(x) }")
    place(proto, "/home/someone/secret/net")
    assert [finding.rule for finding in onnxlens.lint(proto).findings] == ["private-paths"]


def test_a_model_that_cannot_run_is_stripped():
    proto = model("(float[2] x) => (float[2] y) { y = com.example.Mine(x) }")
    proto.graph.node[0].doc_string = TRACE
    assert onnxlens.transform(proto, "strip").to_proto().graph.node[0].doc_string == ""


def test_what_an_output_says_of_itself_is_the_users():
    proto = exported()
    proto.graph.output[0].doc_string = "0 is /home/kitchen/sink"
    assert onnxlens.transform(proto, "strip").to_proto().graph.output[0].doc_string == "0 is /home/kitchen/sink"


def test_all_leaves_no_path_in_the_graphs_name_and_keeps_the_target():
    proto = exported()
    proto.graph.name = "/home/someone/secret/m.onnx"
    proto.metadata_props.add(key="onnxlens.target", value="arm")
    result = onnxlens.transform(proto, "strip", options={"all": True}).to_proto()
    assert b"secret" not in result.SerializeToString()
    assert [entry.key for entry in result.metadata_props] == ["onnxlens.target"]
