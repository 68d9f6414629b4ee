"""Notes on a graph that concern only some providers."""

from typing import Self


class IfRefused(str):
    """A note for the providers that refuse an op which ONNX Runtime can take apart."""

    op: str

    @classmethod
    def of(cls, op: str) -> Self:
        """For this op."""
        note = cls(f"A refused {op} is later offered again in pieces, which can add partitions.")
        note.op = op
        return note
