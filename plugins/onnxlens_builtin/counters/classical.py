"""The ops of ai.onnx.ml, which hold their weights in attributes."""

from onnxlens.api import Dim, NodeView, product
from onnxlens_builtin.op_tables import ML, in_domain

_NODES = """
    nodes_falsenodeids nodes_featureids nodes_missing_value_tracks_true nodes_modes nodes_truenodeids
"""
_OLD_TREES = (
    f"{_NODES} base_values base_values_as_tensor nodes_nodeids nodes_treeids nodes_values nodes_values_as_tensor"
)
_SUPPORT = "coefficients prob_a prob_b rho support_vectors"

WEIGHT_ATTRIBUTES = {
    in_domain(ML, "CategoryMapper OneHotEncoder"): "cats_int64s cats_strings",
    in_domain(ML, "DictVectorizer"): "int64_vocabulary string_vocabulary",
    in_domain(ML, "Imputer"): "imputed_value_floats imputed_value_int64s",
    in_domain(ML, "LabelEncoder"): """
        classes_strings keys_floats keys_int64s keys_strings keys_tensor
        values_floats values_int64s values_strings values_tensor
    """,
    in_domain(ML, "LinearClassifier LinearRegressor"): "coefficients intercepts",
    in_domain(ML, "SVMClassifier SVMRegressor"): _SUPPORT,
    in_domain(ML, "Scaler"): "offset scale",
    in_domain(ML, "TreeEnsemble"): f"""
        {_NODES} leaf_targetids leaf_weights membership_values nodes_falseleafs nodes_splits nodes_trueleafs tree_roots
    """,
    in_domain(ML, "TreeEnsembleClassifier"): f"""
        {_OLD_TREES} class_ids class_nodeids class_treeids class_weights class_weights_as_tensor
    """,
    in_domain(ML, "TreeEnsembleRegressor"): f"""
        {_OLD_TREES} target_ids target_nodeids target_treeids target_weights target_weights_as_tensor
    """,
    "TfIdfVectorizer": "ngram_counts ngram_indexes pool_int64s pool_strings weights",
}


def linear_model_macs(node: NodeView) -> Dim:
    """Each sample meets every coefficient, and every element of any support vectors."""
    return product((*node.shape(0)[:-1], len(node.attr("coefficients")) + len(node.attr("support_vectors", ()))))


COUNTERS = {in_domain(ML, "LinearClassifier LinearRegressor SVMClassifier SVMRegressor"): linear_model_macs}
