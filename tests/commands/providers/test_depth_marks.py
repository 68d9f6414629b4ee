"""The marks that speed the runtime's optimiser up must change nothing that it gives."""

from onnxlens.model.load import load
from onnxlens_commands.providers import depth_marks, optimise
from toys import model, op_types

LAYERS = 300


def tower():
    """Each layer repeats products: after an Identity, and after a Reshape whose target becomes a constant."""
    layer = """i{n} = Identity(v{n}) a{n} = MatMul(v{n}, w) b{n} = MatMul(i{n}, w) m{n} = Mul(a{n}, b{n})
        s{n} = Shape(m{n}) r{n} = Reshape(v{n}, s{n}) q{n} = Reshape(v{n}, k) c{n} = MatMul(r{n}, w) d{n} = MatMul(q{n}, w)
        v{next} = Sum(m{n}, c{n}, d{n})"""
    body = " ".join(layer.format(n=n, next=n + 1) for n in range(LAYERS))
    return load(model(f"(float[1,4] v0) => (v{LAYERS}) {{{body}}}", w=(4, 4), k=[1, 4]))


def test_the_runtime_is_given_layers_that_differ(monkeypatch):
    given, remote = [], optimise.Remote
    monkeypatch.setattr(optimise, "Remote", lambda make, each, *rest: given.append(each) or remote(make, each, *rest))
    original = tower()
    optimise.optimised(original)
    marks = [node.attribute[0].i for node in given[0].proto.graph.node if node.op_type == "MatMul"]
    assert marks == [depth for depth in range(1, LAYERS + 1) for _ in range(4)]
    assert not any(node.attribute for node in original.proto.graph.node)


def test_the_optimised_graph_is_the_same_without_marks(monkeypatch):
    marked, _ = optimise.optimised(tower())
    monkeypatch.setattr(depth_marks, "_SHALLOW", LAYERS)
    plain, _ = optimise.optimised(tower())
    assert marked.proto == plain.proto
    assert list(op_types(marked.proto.graph)).count("MatMul") < 4 * LAYERS
