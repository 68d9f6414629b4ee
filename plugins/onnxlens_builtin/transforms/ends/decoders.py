"""How each task's answer is computed in a graph, and how the task itself gets it, to hold the graph against."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto

from onnxlens.api import Array, Claim, Draft, Run, RunError, Task, is_mask, require
from onnxlens_builtin.tasks.embedding import at_length_one
from onnxlens_builtin.transforms.ends.building import Addition
from onnxlens_builtin.transforms.rewriting import indices

Arrays: TypeAlias = Mapping[str, Array]

_LEAST_LENGTH = np.float32(1e-12)


@dataclass
class Decoder(ABC):
    """For one claim."""

    task: Task
    claim: Claim
    example: Run
    """A whole run of the model, with its batch and its padding."""
    ends: Mapping[str, Any]
    setting: Any
    """The pooling or the threshold, if the user gave one."""

    @abstractmethod
    def build(self, draft: Addition, *outputs: str) -> dict[str, str]:
        """The new outputs by name, from the claim's in float32. Raises `Unsuitable`."""

    @abstractmethod
    def expected(self, inputs: Arrays, outputs: Arrays) -> Arrays:
        """The same, from a run of the original."""

    def comparable(self, outputs: Arrays) -> Arrays:
        """The result's, in the form that `expected` gives."""
        return outputs

    @property
    def threshold(self) -> float | None:
        """The score that an answer must exceed to be given."""
        return None

    @property
    def description(self) -> str:
        """For the report."""
        return self.task.name

    def _first_name(self, name: str) -> str:
        return str(self.ends["renamed"].get(name, name))

    @property
    def _output(self) -> Array:
        return self.example.outputs[self.claim.outputs[0]]


class Classes(Decoder):
    """The best class, and the probability of each."""

    def build(self, draft: Addition, *outputs: str) -> dict[str, str]:
        (x,) = outputs
        form = self.claim.layout
        require(form.axis is not None, "it holds labels already")
        x = draft.Unsqueeze(x, axes=[-1]) if self._lacks_axis else x
        if self._lacks_axis or self._output.shape[form.axis] == 1:  # one score stands for two classes
            other = draft.Sub(np.float32(1), x) if form.are_probabilities else draft.Mul(x, np.float32(0))
            x = draft.Concat(other, x, axis=form.axis)
        scores = draft.Identity(x) if form.are_probabilities else draft.Softmax(x, axis=form.axis)
        return {"labels": draft.ArgMax(x, axis=form.axis, keepdims=0), "scores": scores}

    def expected(self, inputs: Arrays, outputs: Arrays) -> Arrays:
        name, form = self.claim.outputs[0], self.claim.layout
        output = outputs[name][..., None] if self._lacks_axis else outputs[name]
        decisions = self.task.answer(Run(inputs, {name: output}), self.claim)
        scores = decisions.scores if form.are_probabilities else np.exp(decisions.log_probabilities)
        positions = np.delete(output.shape, form.axis)
        scores = np.moveaxis(scores.reshape(*positions, scores.shape[1]), -1, form.axis)
        return {"labels": decisions.labels.reshape(positions), "scores": scores.astype(np.float32)}

    @property
    def _lacks_axis(self) -> bool:
        """Whether it has one number for each sample."""
        batches = {len(array) for array in self.example.inputs.values() if array.ndim > 1}
        return self._output.ndim <= 1 and self._output.size in {1, *batches}


class Tags(Decoder):
    """Whether each tag applies, and its probability."""

    def build(self, draft: Addition, *outputs: str) -> dict[str, str]:
        scores = draft.add("Identity" if self.claim.layout.are_probabilities else "Sigmoid", *outputs)
        return {"labels": draft.Greater(scores, np.float32(self.threshold)), "scores": scores}

    def expected(self, inputs: Arrays, outputs: Arrays) -> Arrays:
        shape = outputs[self.claim.outputs[0]].shape
        scores = self.task.answer(Run(inputs, outputs), self.claim).reshape(shape).astype(np.float32)
        return {"labels": scores > self.threshold, "scores": scores}

    @property
    def description(self) -> str:
        return f"{self.task.name}, above {self.threshold:g}"

    @property
    def threshold(self) -> float:
        return 0.5 if self.setting is None else float(self.setting)


class Embedding(Decoder):
    """Pooled over the real tokens, and at length 1."""

    def build(self, draft: Addition, *outputs: str) -> dict[str, str]:
        (x,) = outputs
        if self._output.ndim > 3:  # a map of features has its channels first
            x = draft.Transpose(draft.Reshape(x, np.array([0, 0, -1], np.int64)), perm=[0, 2, 1])
        if self._output.ndim > 2:
            x = self._pooled(draft, x)
        return {"embedding": draft.Div(x, draft.Max(draft.ReduceL2(x, axes=[-1]), _LEAST_LENGTH))}

    def _pooled(self, draft: Draft, x: str) -> str:
        """A sum will do for the mean, as the length is about to go."""
        pooling = self._pooling
        if self._mask:
            is_real = draft.Cast(self._own_part(draft, self._mask), to=TensorProto.BOOL)
            return _pooled_where(draft, x, is_real, pooling)
        if pooling in ("first", "last"):
            return draft.Gather(x, np.array(0 if pooling == "first" else -1, np.int64), axis=1)
        return draft.add("ReduceMax" if pooling == "max" else "ReduceSum", x, axes=[1], keepdims=0)

    def _own_part(self, draft: Draft, mask: str) -> str:
        """With a cache, the mask begins with the earlier tokens."""
        tokens = self._tokens or mask
        if draft.shape(mask)[1] == draft.shape(tokens)[1]:
            return mask
        shape = draft.Shape(tokens)
        start = draft.Neg(draft.Gather(shape, indices(1)))
        return draft.Reshape(draft.Slice(mask, start, indices(np.iinfo(np.int64).max), indices(1)), shape)

    def expected(self, inputs: Arrays, outputs: Arrays) -> Arrays:
        name = self.claim.outputs[0]
        claim = self.claim._replace(layout=None if self._pooling == "mean" else self._pooling)
        vectors = outputs[name]
        if vectors.ndim > 2:
            masks = np.ones(vectors.shape[:2], bool)
            if self._mask:
                masks = inputs[self._mask][:, -vectors.shape[1] :] != 0
            if masks.shape != vectors.shape[:2] or not masks.any(1).all():
                raise RunError("Its mask leaves no tokens to pool")
            runs = (Run({}, {name: row[mask][None]}) for row, mask in zip(vectors, masks, strict=True))
            vectors = np.array([self.task.answer(run, claim).pooled for run in runs])
        return {"embedding": at_length_one(vectors.astype(np.float32))}

    @property
    def description(self) -> str:
        if self._output.ndim <= 2:
            return "embedding, at length 1"
        tokens = "the real tokens" if self._mask else "all positions"
        return f"embedding, the {self._pooling} of {tokens} at length 1"

    @property
    def _pooling(self) -> str:
        return str(self.setting or self.claim.layout or "mean")

    @property
    def _mask(self) -> str | None:
        rows = self._output.shape[:-1]
        masks = {name: array for name, array in self.example.inputs.items() if is_mask(self._first_name(name))}
        fitting = (name for name, array in masks.items() if array.shape == rows or (self._tokens and array.ndim == 2))
        return next(fitting, None) if len(rows) == 2 else None

    @property
    def _tokens(self) -> str | None:
        """An input with a number for each position. Sound has none, and its mask is of samples and not of frames."""
        own = (name for name, array in self.example.inputs.items() if array.shape == self._output.shape[:-1])
        return next((name for name in own if not is_mask(self._first_name(name))), None)


def _pooled_where(draft: Draft, x: str, counts: str, pooling: str) -> str:
    """Over the tokens that count. A row that has none gives zeros."""
    ones = draft.Cast(counts, to=TensorProto.INT32)
    if pooling in ("first", "last"):
        seen = draft.CumSum(ones, np.array(1, np.int32), reverse=int(pooling == "last"))
        counts = draft.And(counts, draft.Equal(seen, np.array(1, np.int32)))
    counts = draft.Unsqueeze(counts, axes=[-1])
    if pooling != "max":
        return draft.ReduceSum(draft.Where(counts, x, np.float32(0)), axes=[1], keepdims=0)
    largest = draft.ReduceMax(draft.Where(counts, x, np.float32(-np.inf)), axes=[1], keepdims=0)
    has_tokens = draft.Cast(draft.ReduceSum(ones, axes=[1]), to=TensorProto.BOOL)
    return draft.Where(has_tokens, largest, np.float32(0))
