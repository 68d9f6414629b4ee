"""Tiny models that write, in folders as Optimum exports them, and a plain loop without a cache to hold them to."""

import json

import numpy as np
import onnx
from onnx import helper

from toys import model, run, saved

WORDS, WIDTH, END = 40, 64, 1
NUMBERS = {
    name: np.array(value, np.int64)
    for name, value in {
        "zero": 0, "one": 1, "two": 2, "at0": [0], "at1": [1], "at2": [2], "at3": [3], "at8": [8], "far": [2**62],
        "at12": [1, 2], "at013": [0, 1, 3], "by4": [0, 0, 4, 16], "by2": [0, 0, 2, 16], "twice": [1, 1, 2, 1, 1],
        "heads": [0, 4, -1, 16], "flat": [0, 0, 64],
    }.items()
}  # fmt: skip


def weights(seed, **shapes):
    random = np.random.default_rng(seed)
    return {name: (2 * random.standard_normal(shape) / shape[0] ** 0.5).astype("f") for name, shape in shapes.items()}


def built(text, **stored):
    """With only the weights that it reads, and a name for each node."""
    proto = model(text, **{name: array for name, array in (NUMBERS | stored).items() if name in _names_in(text)})
    del proto.opset_import[1:]
    for node in proto.graph.node:
        node.name = f"/{node.output[0]}"
    return proto


def _names_in(text):
    return text.replace("(", " ").replace(")", " ").replace(",", " ").split()


def _turned(x):
    return f"""{x}a = Slice({x}, at0, at8, at3, at1)  {x}b = Slice({x}, at8, far, at3, at1)  {x}n = Neg({x}b)
        {x}c = Concat<axis=-1>({x}n, {x}a)  {x}d = Mul({x}, cos)  {x}e = Mul({x}c, sin)  {x}r = Add({x}d, {x}e)"""


def llama(keeps=1.0, angles="angle, angle", padding="real"):
    """One layer with rotary positions and grouped heads. It multiplies its cached values by `keeps`."""
    return built(
        f"""(int64[B,T] input_ids, int64[B,A] attention_mask, int64[B,T] position_ids,
             float[B,2,P,16] past_key, float[B,2,P,16] past_value)
            => (float[B,T,{WORDS}] logits, float[B,2,A,16] present_key, float[B,2,A,16] present_value) {{
        h = Gather(table, input_ids)
        place = Cast<to=1>(position_ids)  column = Unsqueeze(place, at2)  angle = Mul(column, speeds)  less = Neg(angle)
        both = Concat<axis=-1>({angles})  c = Cos(both)  s = Sin(both)  cos = Unsqueeze(c, at1)  sin = Unsqueeze(s, at1)
        q0 = MatMul(h, wq)  q1 = Reshape(q0, by4)  q = Transpose<perm=[0,2,1,3]>(q1)  {_turned("q")}
        k0 = MatMul(h, wk)  k1 = Reshape(k0, by2)  k = Transpose<perm=[0,2,1,3]>(k1)  {_turned("k")}
        v0 = MatMul(h, wv)  v1 = Reshape(v0, by2)  v = Transpose<perm=[0,2,1,3]>(v1)  kept = Mul(past_value, keeps)
        present_key = Concat<axis=2>(past_key, kr)  present_value = Concat<axis=2>(kept, v)
        k2 = Unsqueeze(present_key, at2)  k3 = Expand(k2, twice)  keys = Reshape(k3, heads)
        v2 = Unsqueeze(present_value, at2)  v3 = Expand(v2, twice)  values = Reshape(v3, heads)
        old = Shape(past_key)  done = Gather(old, two)  all = Shape(present_key)  total = Gather(all, two)
        news = Range(done, total, one)  rows = Unsqueeze(news, at013)  columns = Range(zero, total, one)
        earlier = LessOrEqual(columns, rows)  is_token = Cast<to=9>(attention_mask)  real = Unsqueeze(is_token, at12)
        unreal = Not(real)  any = Or(real, unreal)  shown = And(earlier, {padding})  bias = Where(shown, nothing, lowest)
        kt = Transpose<perm=[0,1,3,2]>(keys)  qs = Mul(qr, root)  ks = Mul(kt, root)  scores = MatMul(qs, ks)
        masked = Add(scores, bias)  shares = Softmax<axis=-1>(masked)  heard = MatMul(shares, values)
        back = Transpose<perm=[0,2,1,3]>(heard)  merged = Reshape(back, flat)  o = MatMul(merged, wo)  sum = Add(h, o)
        head = Transpose(table)  logits = MatMul(sum, head) }}""",
        **weights(0, table=(WORDS, WIDTH), wq=(64, 64), wk=(64, 32), wv=(64, 32)),
        wo=8 * weights(4, wo=(64, 64))["wo"],  # or a tied head would only ever say its own input
        **{
            name: np.float32(value)
            for name, value in {"keeps": keeps, "root": 0.5, "nothing": 0, "lowest": -1e30}.items()
        },
        speeds=0.5 ** np.arange(8, dtype="f"),
    )


def encoder():
    return built(
        """(int64[B,S] input_ids, int64[B,S] attention_mask) => (float[B,S,64] last_hidden_state) {
        h = Gather(table, input_ids)  p = MatMul(h, w)  last_hidden_state = Tanh(p) }""",
        **weights(1, table=(WORDS, WIDTH)),
        w=3 * weights(2, w=(64, 64))["w"],
    )


def decoder(is_later, keeps=1.0):
    """Its state is the sum of its own keys so far, and the mean of the encoder's."""
    own, cross = "float[B,1,P,64] past_key_values_0_key", "float[B,1,S,64] past_key_values_0_encoder"
    inputs = f"{own}, {cross}" if is_later else "float[B,S,64] encoder_hidden_states"
    outputs = "" if is_later else ", float[B,1,S,64] present_0_encoder"
    caches = (
        "kept = Mul(past_key_values_0_key, keeps)  present_0_key = Concat<axis=2>(kept, new)"
        "  summed = ReduceSum(present_0_key, at2)  source = Squeeze(past_key_values_0_encoder, at1)"
        if is_later
        else "present_0_key = Identity(new)  summed = CumSum(new, two)"
        "  source = MatMul(encoder_hidden_states, wc)  present_0_encoder = Unsqueeze(source, at1)"
    )
    return built(
        f"""(int64[B,S] encoder_attention_mask, int64[B,T] input_ids, {inputs})
            => (float[B,T,{WORDS}] logits, float[B,1,A,64] present_0_key{outputs}) {{
        h = Gather(table, input_ids)  k = MatMul(h, wk)  new = Unsqueeze(k, at1)  {caches}
        mask = Cast<to=1>(encoder_attention_mask)  row = Unsqueeze(mask, at1)  heard = MatMul(row, source)
        state = Squeeze(summed, at1)  sum = Add(state, heard)  mixed = Sin(sum)  logits = MatMul(mixed, head) }}""",
        **weights(1, table=(WORDS, WIDTH), wk=(64, 64), wc=(64, 64)),
        head=4 * weights(3, head=(64, WORDS))["head"],
        keeps=np.float32(keeps),
    )


def merged(first, later):
    """Under one If. Its later branch returns an empty stand-in for the encoder's keys."""
    stand_in = helper.make_tensor("empty", onnx.TensorProto.FLOAT, [0, 1, 1, 64], [])
    nodes = [*later.graph.node, helper.make_node("Constant", [], ["present_0_encoder"], value=stand_in)]
    results = [helper.make_tensor_value_info(each.name, onnx.TensorProto.FLOAT, None) for each in first.graph.output]
    choice = helper.make_node(
        "If",
        ["use_cache_branch"],
        [each.name for each in results],
        then_branch=helper.make_graph(nodes, "later", [], results),
        else_branch=helper.make_graph(first.graph.node, "first", [], results),
    )
    inputs = {each.name: each for each in (*first.graph.input, *later.graph.input)}
    inputs["flag"] = helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    stored = {each.name: each for each in (*first.graph.initializer, *later.graph.initializer)}
    graph = helper.make_graph([choice], "merged", inputs.values(), first.graph.output, stored.values())
    return helper.make_model(graph, opset_imports=first.opset_import, ir_version=first.ir_version)


def export(folder, files, inner="", **settings):
    (folder / inner).mkdir(parents=True)
    for name, proto in files.items():
        saved(proto, folder / inner / f"{name}.onnx")
    vocabulary = {"type": "WordLevel", "vocab": {f"w{n}": n for n in range(WORDS)}, "unk_token": "w0"}
    tokenizer = {"version": "1.0", "pre_tokenizer": {"type": "Whitespace"}, "model": vocabulary}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "config.json").write_text(json.dumps({"architectures": ["TinyForCausalLM"], "eos_token_id": END}))
    (folder / "generation_config.json").write_text(json.dumps(settings))
    return folder


def chat_folder(folder, **faults):
    return export(folder, {"model": llama(**faults)})


def translator(folder, form="both", keeps=1.0, inner="", **settings):
    """`form` says which decoders it has: "merged", "separate", "both" or "uncached"."""
    first, later = decoder(False), decoder(True, keeps)
    files = {"encoder_model": encoder()}
    files |= {"decoder_model": first} if form != "merged" else {}
    files |= {"decoder_with_past_model": later} if form in ("separate", "both") else {}
    files |= {"decoder_model_merged": merged(first, later)} if form in ("merged", "both") else {}
    return export(folder, files, inner, **{"decoder_start_token_id": 2, "max_length": 9, **settings})


def texts(count, length=30, seed=0):
    return np.random.default_rng(seed).integers(3, WORDS, (count, length)).tolist()


def words(tokens):
    return " ".join(f"w{token}" for token in tokens)


def lines(path, rows, labels=None):
    labelled = [f"{words(row)}\t{label}" for row, label in zip(rows, labels or (), strict=False)]
    path.write_text("\n".join(["text\tlabel", *labelled] if labels else map(words, rows)))
    return path


def llama_scores(source, tokens):
    """All at once, from an empty cache."""
    ids, empty = np.array([tokens]), np.zeros((1, 2, 0, 16), "f")
    feed = {"attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
    return run(source, input_ids=ids, past_key=empty, past_value=empty, **feed)[0][0]


def translation(folder, tokens, start=(2,), pick=lambda scores, _: scores.argmax(), length=9):
    """Each step runs the first decoder on the whole text."""
    ids = np.array([tokens])
    (encoded,) = run(folder / "encoder_model.onnx", input_ids=ids, attention_mask=np.ones_like(ids))
    feed = {"encoder_hidden_states": encoded, "encoder_attention_mask": np.ones_like(ids)}
    text = list(start)
    while len(text) < length and text[-1] != END:
        text.append(int(pick(run(folder / "decoder_model.onnx", input_ids=np.array([text]), **feed)[0][0, -1], text)))
    return text[1:]
