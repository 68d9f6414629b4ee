"""Which rule gives each op's lanes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from onnxlens_builtin.op_tables import ML, NCHWC, REDUCTIONS, by_op, in_domain, microsoft
from onnxlens_builtin.transforms.free_batch import lanes
from onnxlens_builtin.transforms.free_batch.facts import Site
from onnxlens_builtin.transforms.free_batch.lanes import Lane, Rule, batch_first

REGROUPING = ("Reshape", "Flatten")
"""These keep the order of elements, so the batch's place follows from the shapes."""
MEASURING = ("Shape", "Size")
RANDOM = ("Bernoulli", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
SELECTING = ("Compress", "NonMaxSuppression", "NonZero", "Unique")
REARRANGING = ("Concat", "DepthToSpace", "GatherND", "ScatterND", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile")
"""These may work along a batch of one without meaning other samples, so the batch steps aside for them."""

_UNARY = """
    Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast CastLike Ceil Celu Clip Cos Cosh Dropout Elu Erf Exp Floor Gelu
    HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal RegexFullMatch Relu Round Selu
    SequenceAt Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu
"""
_BROADCASTING = """
    Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod
    Mul Or Pow PRelu StringConcat Sub Sum Where Xor
"""
_ON_IMAGES = """
    AffineGrid AveragePool Col2Im Conv ConvInteger ConvTranspose DepthToSpace DFT GlobalAveragePool GlobalLpPool
    GlobalMaxPool GroupNormalization InstanceNormalization LpPool LRN QLinearConv SpaceToDepth STFT
"""
_ON_ROWS = """
    Imputer LinearClassifier LinearRegressor Normalizer Scaler SVMClassifier SVMRegressor TreeEnsemble
    TreeEnsembleClassifier TreeEnsembleRegressor ZipMap
"""

_ONNX: Mapping[str, Rule] = {
    _UNARY: lanes.unary,
    " ".join(RANDOM): lanes.unary,
    _BROADCASTING: lanes.broadcast,
    _ON_IMAGES: batch_first(0),
    REDUCTIONS: lanes.reduce,
    "ArgMax ArgMin": lanes.arg_reduce,
    "Attention": lanes.attention,
    "BatchNormalization": lanes.batch_normalization,
    "Concat": lanes.concat,
    "CumProd CumSum": lanes.cumulative,
    "DeformConv": batch_first(0, 2, 4),
    "DequantizeLinear QuantizeLinear": lanes.quantization,
    "Det Trilu": lanes.before_last(2),
    "DynamicQuantizeLinear": lambda site: [],  # one scale is found for the whole tensor
    "Einsum": lanes.einsum,
    "Expand": partial(lanes.broadcast, operands=(0,)),
    "Gather": lanes.plain_gather,
    "GatherElements Scatter ScatterElements": lanes.by_elements,
    "GatherND": lanes.gather_nd,
    "Gemm": lanes.gemm,
    "GridSample": batch_first(0, 1),
    "GRU LSTM RNN": lanes.recurrent,
    "Hardmax LogSoftmax Softmax": lanes.softmax,
    "LayerNormalization RMSNormalization SimplifiedLayerNormalization": lanes.before_axis(-1),
    "LpNormalization TopK": lanes.beside_axis(-1),
    "MatMul MatMulInteger": lanes.matmul,
    "MaxPool": lanes.max_pool,
    "MeanVarianceNormalization": lanes.mean_variance,
    "OneHot": lanes.one_hot,
    "Pad": lanes.pad,
    "QLinearMatMul": partial(lanes.matmul, second=3),
    "Resize Upsample": lanes.resize,
    "ReverseSequence": lanes.reverse_sequence,
    "RotaryEmbedding": lanes.rotary_embedding,
    "ScatterND": lanes.scatter_nd,
    "Slice": lanes.slice_,
    "Split": lanes.split,
    "SplitToSequence": lanes.split_to_sequence,
    "Squeeze": lanes.squeeze,
    "TensorScatter": batch_first(0, 1, 2),
    "Tile": lanes.tile,
    "Transpose": lanes.transpose,
    "Unsqueeze": lanes.unsqueeze,
    in_domain(ML, _ON_ROWS): batch_first(0),
    in_domain(ML, "ArrayFeatureExtractor"): lanes.feature_extractor,
    in_domain(ML, "Binarizer CategoryMapper LabelEncoder OneHotEncoder"): lanes.unary,
}

_RUNTIME: Mapping[str, Rule] = {
    microsoft("Attention"): lanes.fixed({0: 0, 3: 0, 4: 1, 5: 0}, {0: 0, 1: 1}, broadcasting=(5,)),
    microsoft("BiasAdd"): lanes.before_last(1, 0, 2),
    microsoft("BiasGelu BiasSplitGelu FastGelu MatMulBnb4 MatMulNBits"): lanes.before_last(1),
    microsoft("DequantizeLinear QuantizeLinear"): lanes.quantization,
    microsoft("EmbedLayerNormalization"): batch_first(0, 1, 7, 8, broadcasting=(8,)),
    microsoft("FusedConv NhwcFusedConv") + in_domain(NCHWC, "Conv"): batch_first(0, 3),
    microsoft("FusedGemm"): lanes.gemm,
    microsoft("FusedMatMul MatMulIntegerToFloat TransposeMatMul"): lanes.matmul,
    microsoft("GatherBlockQuantized"): partial(lanes.gather, attribute="gather_axis"),
    microsoft("Gelu QLinearLeakyRelu QLinearSigmoid QuickGelu"): lanes.unary,
    microsoft("GridSample"): batch_first(0, 1),
    microsoft("GroupNorm NhwcConv NhwcMaxPool QLinearAveragePool QLinearConv QLinearGlobalAveragePool"): batch_first(0),
    microsoft("GroupQueryAttention"): batch_first(0, 1, 2, 3, 4, 5, 9, 10, broadcasting=(10,)),
    microsoft("MultiHeadAttention"): batch_first(0, 1, 2, 4, 5, 6, 7, broadcasting=(5,)),
    microsoft("QGemm"): partial(lanes.gemm, second=3, bias=6),
    microsoft("QLinearAdd QLinearMul"): partial(lanes.broadcast, operands=(0, 3)),
    microsoft("QLinearConcat"): lanes.quantized_concat,
    microsoft("QLinearSoftmax"): lanes.before_axis(-1),
    microsoft("RotaryEmbedding"): lanes.runtime_rotary_embedding,
    microsoft("SkipLayerNormalization SkipSimplifiedLayerNormalization"): lanes.before_last(1, 0, 1),
    in_domain(NCHWC, "AveragePool GlobalAveragePool GlobalMaxPool MaxPool"): batch_first(0),
    in_domain(NCHWC, "ReorderInput ReorderOutput Upsample"): batch_first(0),
}

_RULES = {f"{domain}::{op}" if domain else op: rule for domain, op, rule in by_op(_ONNX, _RUNTIME)}


def lanes_of(site: Site) -> list[Lane] | None:
    """Those that reach every output. None for an op that is not known."""
    if site.op not in _RULES:
        return None
    return [lane for lane in _RULES[site.op](site) if all(index in lane.outputs for index in site.outputs)]


def contents_read(site: Site) -> list[int]:
    """The inputs whose contents matter to the node."""
    if site.op in MEASURING:
        return []
    return [0] if site.op == "CastLike" else site.inputs
