"""What the rules and counters understand of ONNX Runtime's own ops, which gain attributes and inputs each release.

Whatever is listed here is either read by the op's rule and counter, or changes neither a shape nor a count.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from onnxlens.api import NodeView, Unknown
from onnxlens_builtin.op_tables import NCHWC, NHWC, by_op, in_domain, microsoft

T = TypeVar("T")

ANY = 2**31
_CONV = "auto_pad dilations group kernel_shape pads strides"
_POOL = "auto_pad ceil_mode kernel_shape pads strides"
_SEARCH = """
    decoder decoder_start_token_id encoder eos_token_id init_decoder model_type no_repeat_ngram_size pad_token_id
    vocab_size
"""


class Known(NamedTuple):
    """How many inputs are understood, which attributes, and which others only at one value."""

    inputs: int
    attributes: str = ""
    only: Mapping[str, object] = {}


_TABLE = {
    "Affine ParametricSoftplus ScaledTanh": Known(1, "alpha beta"),
    "DynamicSlice": Known(4),
    "ImageScaler": Known(1, "bias scale"),
    "MemcpyFromHost MemcpyToHost": Known(1),
    "Scale": Known(1, "scale"),
    "SimplifiedLayerNormalization": Known(2, "axis epsilon stash_type"),
    microsoft("Attention"): Known(
        7,
        """
        do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim scale
        unidirectional
        """,
    ),
    microsoft("BeamSearch"): Known(12, f"{_SEARCH} early_stopping"),
    microsoft("BiasAdd GemmFastGelu Range"): Known(3),
    microsoft(
        "BiasGelu BiasSplitGelu ExpandDims FastGelu GatherND MatMulInteger16 RemovePadding RestorePadding"
    ): Known(2),
    microsoft("BiasSoftmax"): Known(2, "axis is_inner_broadcast"),
    microsoft("CausalConvWithState"): Known(
        4,
        "activation dilation ndim",
        only={
            "state_update_capacity": 0,
            "state_channels_last": -1,
            "state_window": 0,
            "state_length": 0,
            "input_channel_offset": 0,
            "channels_last": 0,
            "input_channels": 0,
        },
    ),
    microsoft("DecoderMaskedMultiHeadAttention"): Known(
        11, "mask_filter_value num_heads output_qk past_present_share_buffer scale"
    ),
    microsoft("DecoderMaskedSelfAttention"): Known(
        9, "do_rotary mask_filter_value num_heads past_present_share_buffer scale"
    ),
    microsoft("DequantizeLinear QuantizeLinear"): Known(3, "axis"),
    microsoft("DynamicQuantizeLSTM"): Known(
        12, "activation_alpha activation_beta activations clip direction hidden_size input_forget"
    ),
    microsoft("DynamicQuantizeMatMul QLinearSigmoid"): Known(5),
    microsoft("EPContext"): Known(
        ANY,
        """
        embed_mode ep_cache_context ep_sdk_version hardware_architecture main_context max_size notes
        onnx_model_filename partition_name source
        """,
    ),
    microsoft("EmbedLayerNormalization"): Known(9, "epsilon mask_index_type"),
    microsoft("FusedConv NhwcFusedConv"): Known(4, f"{_CONV} activation activation_params"),
    microsoft("FusedGemm"): Known(
        3, "activation activation_alpha activation_beta activation_gamma alpha beta transA transB"
    ),
    microsoft("FusedMatMul"): Known(2, "alpha transA transB transBatchA transBatchB"),
    microsoft("FusedMatMulActivation"): Known(
        2,
        """
        activation activation_alpha activation_axis activation_beta activation_gamma alpha transA transB transBatchA
        transBatchB
        """,
    ),
    microsoft("GatedRelativePositionBias"): Known(7, "num_heads"),
    microsoft("GatherBlockQuantized"): Known(4, "bits block_size gather_axis quantize_axis"),
    microsoft("Gelu Inverse"): Known(1),
    microsoft("GreedySearch"): Known(7, _SEARCH),
    microsoft("GridSample"): Known(2, "align_corners mode padding_mode"),
    microsoft("GroupNorm"): Known(3, "activation channels_last epsilon groups"),
    microsoft("GroupQueryAttention"): Known(
        16,
        """
        causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads local_window_size num_heads
        q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved scale sliding_window_cache smooth_softmax
        softcap v_quant_type
        """,
    ),  # with query_seqlens, the total is only a bound
    microsoft("LinearAttention"): Known(
        6, "chunk_size kv_num_heads q_num_heads scale update_rule", only={"state_window": 0}
    ),
    microsoft("MatMulBnb4"): Known(3, "K N block_size quant_type training_mode transB"),
    microsoft("MatMulIntegerToFloat"): Known(7),
    microsoft("MatMulNBits"): Known(6, "K N accuracy_level bits block_size weight_prepacked"),
    microsoft("MoE"): Known(
        8,
        """
        activation_alpha activation_beta activation_type k normalize_routing_weights swiglu_fusion swiglu_limit
        swiglu_limit_after_activation use_sparse_mixer
        """,
    ),
    microsoft("MultiHeadAttention"): Known(10, "mask_filter_value num_heads scale unidirectional"),
    microsoft("NhwcConv"): Known(3, _CONV),
    microsoft("NhwcMaxPool"): Known(1, f"{_POOL} dilations"),
    microsoft("PackedAttention"): Known(6, "num_heads qkv_hidden_sizes scale"),
    microsoft("PackedMultiHeadAttention"): Known(7, "mask_filter_value num_heads scale"),
    microsoft("Pad"): Known(3, "mode"),
    microsoft("PagedAttention"): Known(
        17,
        """
        do_rotary is_causal k_cache_dtype k_quant_type kv_num_heads local_window_size num_heads qk_norm_epsilon
        rotary_interleaved rotary_offset scale softcap v_cache_dtype v_quant_type
        """,
        only={"kv_cache_layout": "SEPARATE", "v_head_size": 0},
    ),
    microsoft("QAttention"): Known(
        9, "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional"
    ),
    microsoft("QEmbedLayerNormalization"): Known(18, "epsilon"),
    microsoft("QGemm"): Known(9, "alpha transA transB"),
    microsoft("QLinearAdd QLinearMul"): Known(8),
    microsoft("QLinearAveragePool"): Known(5, f"{_POOL} channels_last count_include_pad"),
    microsoft("QLinearConcat"): Known(ANY, "axis"),
    microsoft("QLinearConv"): Known(9, f"{_CONV} channels_last"),
    microsoft("QLinearGlobalAveragePool"): Known(5, "channels_last"),
    microsoft("QLinearLeakyRelu"): Known(5, "alpha"),
    microsoft("QLinearReduceMean"): Known(5, "axes keepdims"),
    microsoft("QLinearSoftmax"): Known(5, "axis opset"),
    microsoft("QLinearWhere"): Known(9),
    microsoft("QMoE"): Known(
        21,
        """
        accuracy_level activation_alpha activation_beta activation_type block_size expert_weight_bits
        fc1_expert_weight_bits fc2_expert_weight_bits fc3_expert_weight_bits k normalize_routing_weights quant_type
        swiglu_fusion swiglu_limit swiglu_limit_after_activation use_sparse_mixer weights_prepacked
        """,
    ),
    microsoft("QuickGelu"): Known(1, "alpha"),
    microsoft("RelativePositionBias"): Known(3, "is_bidirectional max_distance"),
    microsoft("RotaryEmbedding"): Known(4, "interleaved is_packed_batching num_heads rotary_embedding_dim scale"),
    microsoft("Sampling"): Known(
        9, f"{_SEARCH} custom filter_value min_tokens_to_keep presence_penalty temperature top_p"
    ),
    microsoft("SkipGroupNorm"): Known(5, "activation channels_last epsilon groups"),
    microsoft("SkipLayerNormalization"): Known(5, "epsilon"),
    microsoft("SkipSimplifiedLayerNormalization"): Known(4, "epsilon"),
    microsoft("SparseAttention"): Known(
        11, "do_rotary kv_num_heads num_heads rotary_interleaved scale sparse_block_size"
    ),
    microsoft("TransposeMatMul"): Known(2, "alpha transA transB"),
    microsoft("Trilu"): Known(2, "upper"),
    microsoft("WhisperBeamSearch"): Known(
        15,
        f"""
        {_SEARCH} beginning_timestamp_token_id decoder_output_cross_qk early_stopping no_speech_token_id
        no_timestamps_token_id start_of_lm_token_id transcribe_token_id translate_token_id
        """,
    ),
    in_domain(NCHWC, "AveragePool"): Known(1, f"{_POOL} count_include_pad dilations"),
    in_domain(NCHWC, "Conv"): Known(4, f"{_CONV} activation activation_params"),
    in_domain(NCHWC, "GlobalAveragePool GlobalMaxPool"): Known(1),
    in_domain(NCHWC, "MaxPool"): Known(1, f"{_POOL} dilations storage_order"),
    in_domain(NCHWC, "ReorderInput"): Known(1, "channels_last"),
    in_domain(NCHWC, "ReorderOutput"): Known(1, "channels channels_last"),
    in_domain(NCHWC, "Upsample"): Known(1, "coordinate_transformation_mode mode scales"),
    in_domain(NHWC, "AveragePool"): Known(1, f"{_POOL} activation activation_params count_include_pad dilations"),
    in_domain(NHWC, "BatchNormalization"): Known(
        5, "activation activation_params epsilon momentum spatial training_mode"
    ),
    in_domain(NHWC, "Conv"): Known(3, f"{_CONV} activation activation_params"),
    in_domain(NHWC, "ConvTranspose"): Known(3, f"{_CONV} activation activation_params output_padding output_shape"),
    in_domain(NHWC, "GlobalAveragePool GlobalMaxPool"): Known(1),
    in_domain(NHWC, "GlobalLpPool"): Known(1, "p"),
    in_domain(NHWC, "InstanceNormalization"): Known(3, "activation activation_params epsilon"),
    in_domain(NHWC, "LRN"): Known(1, "alpha beta bias size"),
    in_domain(NHWC, "LpPool"): Known(1, f"{_POOL} dilations p"),
    in_domain(NHWC, "MaxPool"): Known(1, f"{_POOL} activation activation_params dilations storage_order"),
    in_domain(NHWC, "QLinearAveragePool"): Known(5, f"{_POOL} channels_last count_include_pad"),
    in_domain(NHWC, "QLinearConv"): Known(9, _CONV),
    in_domain(NHWC, "Resize"): Known(
        4,
        """
        antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value
        keep_aspect_ratio_policy mode nearest_mode
        """,
    ),
}
KNOWN = {(domain, op_type): known for domain, op_type, known in by_op(_TABLE)}


def if_understood(domain: str, op_type: str, answer: Callable[[NodeView], T]) -> Callable[[NodeView], T]:
    """A rule or a counter that gives no answer for a node which sets something that it does not know."""
    if (domain, op_type) not in KNOWN:
        return answer
    known = KNOWN[domain, op_type]
    attributes = frozenset(known.attributes.split())

    def careful(node: NodeView) -> T:
        for name in node.attribute_names:
            if name not in attributes and (name not in known.only or node.attr(name) != known.only[name]):
                raise Unknown(f"its attribute '{name}' is not understood by this version of onnxlens")
        for index in filter(node.has_input, range(known.inputs, len(node.inputs))):
            raise Unknown(f"its input {index} is not understood by this version of onnxlens")
        return answer(node)

    return careful
