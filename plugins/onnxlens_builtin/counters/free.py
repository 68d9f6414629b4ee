"""The ops that hold no dense contraction. They are named one by one, so that a new op is never free."""

from onnxlens.api import Dim, NodeView
from onnxlens_builtin.op_tables import ML, NCHWC, NHWC, in_domain, microsoft

_ELEMENTWISE = """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor
    Cast CastLike Ceil Celu Clip Cos Cosh Div Dropout Elu Equal Erf Exp Expm1 Floor GeGLU Gelu Greater
    GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Log1p Max Mean
    Min Mish Mod Mul Neg Not Or PRelu Pow Reciprocal Relu RotaryEmbedding Round Selu Shrink Sigmoid Sign Sin
    Sinh Softplus Softsign Sqrt Sub Sum SwiGLU Swish Tan Tanh ThresholdedRelu Where Xor
    Affine ImageScaler MemcpyFromHost MemcpyToHost ParametricSoftplus Scale ScaledTanh
""" + microsoft("BiasAdd BiasGelu BiasSplitGelu FastGelu Gelu QuickGelu RotaryEmbedding")

_REDUCING = """
    ArgMax ArgMin AveragePool BatchNormalization CumProd CumSum GlobalAveragePool GlobalLpPool GlobalMaxPool
    GroupNormalization Hardmax InstanceNormalization LRN LayerNormalization LogCumSumExp LogSoftmax
    LpNormalization LpPool MaxPool MaxRoiPool MeanVarianceNormalization NegativeLogLikelihoodLoss
    RMSNormalization ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare SimplifiedLayerNormalization Softmax SoftmaxCrossEntropyLoss
""" + microsoft("""
    BiasSoftmax EmbedLayerNormalization GroupNorm NhwcMaxPool SkipGroupNorm SkipLayerNormalization
    SkipSimplifiedLayerNormalization
""")

_MOVING = """
    CenterCropPad Col2Im Compress Concat ConcatFromSequence DepthToSpace DynamicSlice Expand Flatten Gather
    GatherElements GatherND MaxUnpool NonMaxSuppression NonZero OneHot Optional OptionalGetElement
    OptionalHasElement Pack Pad Reshape ReverseSequence Scatter ScatterElements ScatterND SequenceAt
    SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength Shape Size Slice SpaceToDepth
    Split SplitToSequence Squeeze TensorScatter Tile TopK Transpose Trilu Unique Unpack Unsqueeze
""" + microsoft("ExpandDims GatherBlockQuantized GatherND Pad RelativePositionBias RemovePadding RestorePadding Trilu")

_GENERATING = """
    AffineGrid Bernoulli BlackmanWindow ConstantOfShape EyeLike HammingWindow HannWindow MelWeightMatrix
    Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range
""" + microsoft("Range")

_SIGNALS_AND_TEXT = """
    DFT Det GridSample ImageDecoder RegexFullMatch Resize RoiAlign STFT StringConcat StringNormalizer
    StringSplit TfIdfVectorizer Upsample
""" + microsoft("GridSample Inverse")

_QUANTIZING = "DequantizeLinear DequantizePacked DynamicQuantizeLinear QuantizeLinear" + microsoft("""
    DequantizeLinear QEmbedLayerNormalization QLinearAdd QLinearAveragePool QLinearConcat
    QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul QLinearReduceMean QLinearSigmoid QLinearSoftmax
    QLinearWhere QuantizeLinear
""")

_CLASSICAL = in_domain(
    ML,
    """
    ArrayFeatureExtractor Binarizer CastMap CategoryMapper DictVectorizer FeatureVectorizer Imputer
    LabelEncoder Normalizer OneHotEncoder Scaler TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor
    ZipMap
    """,
)

_OTHER_LAYOUTS = in_domain(
    NCHWC, "AveragePool GlobalAveragePool GlobalMaxPool MaxPool ReorderInput ReorderOutput Upsample"
) + in_domain(
    NHWC,
    """
    AveragePool BatchNormalization GlobalAveragePool GlobalLpPool GlobalMaxPool InstanceNormalization LRN LpPool
    MaxPool QLinearAveragePool Resize
    """,
)


def free(node: NodeView) -> Dim:
    return 0


COUNTERS = dict.fromkeys(
    (_ELEMENTWISE, _REDUCING, _MOVING, _GENERATING, _SIGNALS_AND_TEXT, _QUANTIZING, _CLASSICAL, _OTHER_LAYOUTS), free
)
