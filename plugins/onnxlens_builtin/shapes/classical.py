"""The ops of ai.onnx.ml, which scikit-learn and its kin export. A vector is one sample."""

from __future__ import annotations

from onnxlens.api import Dim, NodeView, Tensor, product
from onnxlens_builtin.op_tables import ML, in_domain
from onnxlens_builtin.shapes.common import Rules, like_input, shaped


def _samples(node: NodeView) -> Dim:
    shape = node.shape(0)
    return shape[0] if len(shape) > 1 else 1


def _classified(node: NodeView, scores: int) -> list[Tensor]:
    labels = "string" if node.attr("classlabels_strings", None) else "int64"
    return [Tensor(labels, (_samples(node),)), Tensor("float32", (_samples(node), scores))]


def _classes(node: NodeView) -> int:
    return max(len(node.attr(f"classlabels_{kind}", ())) for kind in ("ints", "int64s", "strings"))


def linear_classifier(node: NodeView) -> list[Tensor]:
    """One row of coefficients for two classes gives a score for each."""
    return _classified(node, max(len(node.attr("intercepts", ())), _classes(node)))


def svm_classifier(node: NodeView) -> list[Tensor]:
    """Without probabilities, there is a score for each pair of classes."""
    classes = _classes(node)
    by_pairs = classes > 2 and node.attr("support_vectors", None) and not node.attr("prob_a", None)
    return _classified(node, classes * (classes - 1) // 2 if by_pairs else classes)


def regressor(node: NodeView) -> Tensor:
    dtype = node.dtype(0) if node.op_type == "TreeEnsemble" else "float32"
    return Tensor(dtype, (_samples(node), node.attr("targets", node.attr("n_targets", 1))))


def array_feature_extractor(node: NodeView) -> Tensor:
    return shaped(node, (*(node.shape(0)[:-1] or (1,)), product(node.shape(1))))


def label_encoder(node: NodeView) -> Tensor:
    """Without values of its own, it turns text into numbers or numbers into text."""
    types = {"values_floats": "float32", "values_int64s": "int64", "values_strings": "string"}
    dtype = next((types[name] for name in node.attribute_names if name in types), None)
    if values := node.attr("values_tensor", None):
        dtype = values.dtype
    return Tensor(dtype or ("int64" if node.dtype(0) == "string" else "string"), node.shape(0))


def one_hot_encoder(node: NodeView) -> Tensor:
    return Tensor("float32", (*node.shape(0), len(node.attr("cats_int64s", None) or node.attr("cats_strings"))))


def dict_vectorizer(node: NodeView) -> Tensor:
    return Tensor(None, (1, len(node.attr("string_vocabulary", None) or node.attr("int64_vocabulary"))))


def feature_vectorizer(node: NodeView) -> Tensor:
    return Tensor("float32", (_samples(node), sum(node.attr("inputdimensions"))))


def cast_map(node: NodeView) -> Tensor:
    dtype = {"TO_FLOAT": "float32", "TO_INT64": "int64", "TO_STRING": "string"}[node.attr("cast_to", "TO_FLOAT")]
    return Tensor(dtype, (1, node.new_size() if node.attr("map_form", "DENSE") == "DENSE" else node.attr("max_map", 1)))


def zip_map(node: NodeView) -> Tensor:
    """A map for each sample, whose size is taken to be that of its scores."""
    return Tensor("float32", repeated=(Tensor("float32", node.shape(0)[-1:]), _samples(node)))


RULES: Rules = {
    in_domain(ML, "ArrayFeatureExtractor"): array_feature_extractor,
    in_domain(ML, "Binarizer Imputer"): like_input,
    in_domain(ML, "CastMap"): cast_map,
    in_domain(ML, "CategoryMapper LabelEncoder"): label_encoder,
    in_domain(ML, "DictVectorizer"): dict_vectorizer,
    in_domain(ML, "FeatureVectorizer"): feature_vectorizer,
    in_domain(ML, "LinearClassifier"): linear_classifier,
    in_domain(ML, "LinearRegressor SVMRegressor TreeEnsemble TreeEnsembleRegressor"): regressor,
    in_domain(ML, "Normalizer Scaler"): lambda node: Tensor("float32", node.shape(0)),
    in_domain(ML, "OneHotEncoder"): one_hot_encoder,
    in_domain(ML, "SVMClassifier"): svm_classifier,
    in_domain(ML, "TreeEnsembleClassifier"): lambda node: _classified(node, _classes(node)),
    in_domain(ML, "ZipMap"): zip_map,
}
