"""Finding a transformer's blocks, and the exact rewrites that build on them."""

from onnxlens_builtin.transforms.transformer import fusing, joining, packing

TRANSFORMS = [packing.TRANSFORM, joining.TRANSFORM, fusing.TRANSFORM]
