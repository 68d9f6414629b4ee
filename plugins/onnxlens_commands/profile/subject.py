"""A model that is being measured: on one run, or on a whole answer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from onnxlens.model.storage import Array
from onnxlens.runtime.feeds import feeds
from onnxlens.runtime.hosted import Footprint, Setup
from onnxlens.runtime.machine import machine_name, threads_used
from onnxlens.runtime.session import Deployed, Session
from onnxlens.shapes.binding import Sizes
from onnxlens.shapes.samples import Sample, SampleSet
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import RunError
from onnxlens_commands.cost.breakdown import Ranking
from onnxlens_commands.cost.command import report_costs
from onnxlens_commands.cost.sections import known_totals
from onnxlens_commands.folders.joining import FolderModel
from onnxlens_commands.folders.parting import front_of, is_joined
from onnxlens_commands.generation.loop import ANSWER
from onnxlens_commands.generation.pace import Pace, in_an_answer, paces
from onnxlens_commands.generation.script import Prompt
from onnxlens_commands.generation.writer import Generation, Writer
from onnxlens_commands.profile.report import ProfileReport
from onnxlens_commands.rewrites.trials import typical_feeds
from onnxlens_commands.timing.clock import Latency
from onnxlens_commands.timing.kernels import kernel_times, profiled

_MADE_UP_TEXT = [1] * 32


@dataclass(frozen=True)
class Subject:
    """A model that is being measured."""

    model: SizedModel
    setup: Setup

    @staticmethod
    def of(model: SizedModel, setup: Setup) -> Subject:
        """A folder whose model writes is timed on whole answers. A lone file is timed on one run."""
        generation = Generation.of(model) if isinstance(model.view.model, FolderModel) else None
        is_sized = model.sizes.dims or model.sizes.overriding
        if generation and (is_joined(model.view.model) or not is_sized):
            return _Answering(model, setup, generation)
        return Subject(model, setup)

    def deployed(self) -> Session:
        """In a fresh process."""
        return Deployed(self.model.view.model, self.setup)

    def paces(self, deployed: Session, feed: Mapping[str, Array]) -> tuple[Pace, ...]:
        """Only a chat model has any."""
        return ()

    def warmed_up(self, deployed: Session, feed: Mapping[str, Array] | None = None) -> Mapping[str, Array]:
        """Runs it on this feed, or on the first of its own that it takes, and returns that."""
        attempts = [feed or next(typical_feeds(self.model, most=1))]
        if feed is None and not self.model.sizes.samples:
            attempts = list(feeds(self.model.inference.inputs, self.model.sizes, self.model.input_sizes))
        errors = []
        for attempt in attempts:
            try:
                deployed.warm_up(attempt)
                return attempt
            except RunError as error:
                errors.append(error)
        cure = " Give real inputs with --inputs or --value." if self._made_up and "cannot run" in str(errors[0]) else ""
        raise RunError(f"{self.model.view.model.name}: {errors[0]}.{cure}")

    @property
    def _made_up(self) -> tuple[str, ...]:
        return tuple(name for name in self.model.inference.inputs if name not in self.model.sizes.values)

    def report(
        self, feed: Mapping[str, Array], times: Sequence[float], footprint: Footprint, seconds: float, ranking: Ranking
    ) -> ProfileReport:
        """Adds a run with the profiler on to what has been measured without it."""
        own = {name: feed[name] for name in self.model.inference.inputs}
        counted = self.model.at(Sizes().with_samples(SampleSet([Sample("the feed", lambda: own)])))
        if counted.reference_sizes or counted.inference.constraints.assumptions:  # data decides a size or a branch
            counted = counted.measured
        recorded = profiled(counted, own, self.setup, seconds)
        kernels = kernel_times(counted.view, counted.costs, *recorded) if recorded else []
        return ProfileReport(
            model=counted.view.model.name,
            input_shapes={name: array.shape for name, array in own.items()},
            made_up_inputs=self._made_up,
            sample_notes=self.model.sizes.sample_notes,
            threads=threads_used(self.setup.threads),
            provider=footprint.provider,
            machine=f"{machine_name()}, ONNX Runtime {footprint.version}",
            runs=len(times),
            latency_seconds=Latency.of(times),
            load_seconds=footprint.load_seconds,
            peak_resident_bytes=footprint.peak_resident_bytes,
            tensor_bytes=known_totals(report_costs(counted)).get("peak_memory_bytes"),
            kernels=tuple(kernels),
            _ranking=ranking,
        )


@dataclass(frozen=True)
class _Answering(Subject):
    generation: Generation

    def deployed(self) -> Writer:
        setup = replace(self.setup, level="ENABLE_ALL", deployed=True)
        return Writer(self.model.view.model, setup, self.generation, fresh=True)

    def warmed_up(self, deployed: Session, feed: Mapping[str, Array] | None = None) -> Mapping[str, Array]:
        assert isinstance(deployed, Writer)
        if feed is None:
            prompt = self._prompt
            tokens = deployed.answer(prompt)[0].tokens if self.model.sizes.samples else _MADE_UP_TEXT
            feed = self.generation.timed_feed(prompt, tokens)
        deployed.warm_up(feed)
        return feed

    @property
    def _prompt(self) -> Prompt:
        if self.model.sizes.samples:
            return self.generation.prompt(self.model.sizes.samples[0])
        if self.generation.has_encoder:
            return self.generation.prompt_in(next(typical_feeds(front_of(self.model), most=1)), is_prompt=True)
        return Prompt({}, _MADE_UP_TEXT, is_text=True)

    @property
    def _made_up(self) -> tuple[str, ...]:
        return () if self.model.sizes.samples else (*self._prompt.feed, ANSWER)

    def paces(self, deployed: Session, feed: Mapping[str, Array]) -> tuple[Pace, ...]:
        assert isinstance(deployed, Writer)
        return () if self.generation.has_encoder else tuple(paces(deployed, feed))

    def report(
        self, feed: Mapping[str, Array], times: Sequence[float], footprint: Footprint, seconds: float, ranking: Ranking
    ) -> ProfileReport:
        """The kernels are those of the encoder and the first step, and of one later step for each token."""
        prompt = self._prompt
        with self.deployed() as writer:
            *_, step = self.generation.step_feeds(writer, prompt, [*prompt.tokens, int(feed[ANSWER][0])])
        found = super().report(step, times, footprint, seconds, ranking)
        is_lone = not is_joined(self.model.view.model)
        return replace(
            found,
            input_shapes={name: array.shape for name, array in feed.items() if array.size},
            kernels=tuple(in_an_answer(found.kernels, feed, is_lone)),
            tensor_bytes=None,
        )
