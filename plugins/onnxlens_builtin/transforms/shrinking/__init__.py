"""Making a transformer do less: fewer neurons and heads, or fewer tokens."""

from onnxlens_builtin.transforms.shrinking import merging, pruning

TRANSFORMS = [merging.TRANSFORM, pruning.TRANSFORM]
