"""Whether a release loads a whole model."""

from __future__ import annotations

from collections.abc import Iterator

from onnxlens.model.graph import opset_versions
from onnxlens.model.storage import Model
from onnxlens.model.view import ModelView
from onnxlens.readonly import ReadOnlyModel
from onnxlens_commands.releases.dropped import Optimiser
from onnxlens_commands.releases.release import Obstacle, Release
from onnxlens_commands.releases.table import releases
from onnxlens_commands.releases.types import nodes_of


def obstacles(model: ReadOnlyModel, release: str) -> list[Obstacle]:
    """All that keeps a release, such as "1.17", from loading the model on the CPU with its default settings."""
    return list(_Loader(model).obstacles(Release(release)))


def oldest_release(model: ReadOnlyModel) -> str | None:
    """The first of `releases()` that loads the model on the CPU, or None if none does."""
    loader = _Loader(model)
    return next((name for name in releases() if not any(loader.obstacles(Release(name)))), None)


class _Loader:
    """A model's types are worked out once, for any number of releases."""

    def __init__(self, model: ReadOnlyModel) -> None:
        view = ModelView(Model(model.proto))
        self._model = model
        self._nodes = nodes_of(view)
        self._optimiser = Optimiser(model, view)

    def obstacles(self, release: Release) -> Iterator[Obstacle]:
        yield from release.version_obstacles(self._model.proto)
        opsets = opset_versions(self._model.proto.opset_import)
        too_new = [domain for domain, opset in opsets.items() if opset > release.opsets.get(domain, opset)]
        for node in self._nodes:
            may_be_custom = self._model.has_custom_ops and node.domain not in release.opsets
            if node.domain in too_new or may_be_custom:
                continue
            obstacle = release.obstacle(node)
            if obstacle and not (obstacle.kind == "no-kernel" and self._optimiser.drops(node, release)):
                yield obstacle
