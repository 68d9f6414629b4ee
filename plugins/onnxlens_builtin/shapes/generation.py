"""BeamSearch and its kin, which run a decoder once for each token that they make.

The first step reads the whole prompt. How many more follow depends on when every sequence ends.
"""

from __future__ import annotations

from onnxlens.api import Dim, NodeView, Tensor, Unknown
from onnxlens_builtin.op_tables import microsoft
from onnxlens_builtin.shapes.common import Rules


def generate(node: NodeView) -> list[Tensor]:
    has_beams = "BeamSearch" in node.op_type
    batch, longest = node.shape(0)[0], node.sizes(1)[0]
    beams = node.sizes(3)[0] if has_beams else 1
    if node.attr("model_type", 0) == 0:
        prompt = node.shape(0)[1]
        logits = _decoder_only(node, batch * beams, longest)
    else:
        prompt = node.shape(10)[1] if node.has_input(10) else 1
        logits = _encoder_decoder(node, batch * beams, prompt, longest)
    vocabulary = (logits.shape or ())[-1]
    if not has_beams:
        return [Tensor("int32", (batch, longest)), Tensor(logits.dtype, (batch, vocabulary))]
    returned = node.sizes(4)[0]
    scores = (longest - prompt, batch, beams, vocabulary)
    return [
        Tensor("int32", (batch, returned, longest)),
        Tensor(logits.dtype, (batch, returned)),
        Tensor(logits.dtype, scores),
    ]


def _decoder_only(node: NodeView, rows: Dim, longest: Dim) -> Tensor:
    prompt = node.shape(0)[1]

    def inputs(graph: str, new: Dim, past: Dim) -> list[Tensor]:
        declared = node.subgraph_inputs(graph)
        cached = longest if "past_sequence_length" in declared else past
        shapes = {"input_ids": (rows, new), "position_ids": (rows, new), "attention_mask": (rows, past + new)}
        return [
            _buffer_input(node, name, past, longest)
            or Tensor(tensor.dtype, shapes.get(name) or (2, rows, _axis(tensor, 2), cached, _axis(tensor, 4)))
            for name, tensor in declared.items()
        ]

    first = "init_decoder" if "init_decoder" in node.attribute_names else "decoder"
    outputs = node.run_subgraph(first, lambda _: inputs(first, prompt, 0))
    node.run_subgraph("decoder", lambda step: inputs("decoder", 1, prompt + step), node.new_size(longest - prompt - 1))
    return outputs["logits"]


def _encoder_decoder(node: NodeView, rows: Dim, prompt: Dim, longest: Dim) -> Tensor:
    """The encoder's graph makes the first token too, unless it returns only the keys for cross attention."""
    source = node.shape(0)
    given = {"encoder_attention_mask": source[:2], "decoder_input_ids": (source[0], prompt)}
    declared = node.subgraph_inputs("encoder")
    encoded = node.run_subgraph(
        "encoder", lambda _: [Tensor(t.dtype, given.get(n, source)) for n, t in declared.items()]
    )
    started = "logits" in encoded
    declared = node.subgraph_inputs("decoder")
    if not started and prompt != 1:
        raise Unknown("a prompt for a decoder that its encoder does not start is not understood")

    def decoder_input(name: str, tensor: Tensor, past: Dim) -> Tensor:
        if name == "input_ids":
            return Tensor(tensor.dtype, (rows, 1 if (tensor.shape or ())[1:] == (1,) else past + 1))
        if "self" in name:
            cached = longest if "past_sequence_length" in declared else past
            return Tensor(tensor.dtype, (rows, _axis(tensor, 1), cached, _axis(tensor, 3)))
        made = encoded.get(name.replace("past", "present"))
        shape = made.shape if made else {"encoder_input_ids": source, "encoder_attention_mask": source[:2]}.get(name)
        if shape is None:
            raise Unknown(f"its decoder's input '{name}' is not understood")
        return Tensor(tensor.dtype, (rows, *shape[1:]))

    def inputs(step: Dim) -> list[Tensor]:
        past = prompt + step if started else step
        return [_buffer_input(node, n, past, longest) or decoder_input(n, t, past) for n, t in declared.items()]

    return node.run_subgraph("decoder", inputs, node.new_size(longest - prompt - started))["logits"]


def _buffer_input(node: NodeView, name: str, past: Dim, longest: Dim) -> Tensor | None:
    """What a decoder takes beside a cache that is a buffer."""
    if name == "past_sequence_length":
        return Tensor.of("int32", [past])
    if name == "beam_width":
        return Tensor("int32", (1,))
    return Tensor("int32", (node.shape(0)[0], node.sizes(3)[0], longest)) if name == "cache_indirection" else None


def _axis(declared: Tensor, index: int) -> Dim:
    size = (declared.shape or ())[index]
    if size is None:
        raise Unknown("its decoder does not declare the heads and the width of its cache")
    return size


RULES: Rules = {microsoft("BeamSearch GreedySearch Sampling WhisperBeamSearch"): generate}
