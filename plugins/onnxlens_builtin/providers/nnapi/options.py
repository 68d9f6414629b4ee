"""The options of the NNAPI provider."""

from dataclasses import dataclass

from onnxlens_builtin.providers import common


@dataclass(frozen=True)
class NnapiOptions:
    api_level: int = 31
    """The lower of the runtime's level and the best device's."""
    use_nchw: bool = False
    use_fp16: bool = False
    """This and the next two are accepted as ONNX Runtime accepts them; they have no effect on partitions."""
    cpu_disabled: bool = False
    cpu_only: bool = False
    partitioning_stop_ops: tuple[str, ...] | None = None
    ort_version: tuple[int, ...] = common.NEWEST_KNOWN_RELEASE

    def __post_init__(self) -> None:
        if self.cpu_disabled and self.cpu_only:
            raise ValueError("cpu_disabled and cpu_only cannot both be set.")
