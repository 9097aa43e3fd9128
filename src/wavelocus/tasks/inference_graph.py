"""The graph of blocks from waveforms to findings and their evaluation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from wavelocus.configs.base import Settings
from wavelocus.configs.setup import Setup
from wavelocus.findings import Finding
from wavelocus.methods.protocols import Method
from wavelocus.methods.result import Result
from wavelocus.readers.study import Study
from wavelocus.storage.findings import decode_findings
from wavelocus.storage.method_config import MethodConfig
from wavelocus.storage.models import encode_safetensors
from wavelocus.storage.store import Store
from wavelocus.tasks.evaluate import aggregate_scores, score_cases
from wavelocus.tasks.ingest import ingest, ingest_whole
from wavelocus.tasks.locate import Calibrator, compute_features, detect_damage, form_images, localize_defects
from wavelocus.tasks.pipeline import Pipeline
from wavelocus.tasks.plots import decode_result, plot_case
from wavelocus.tasks.stage import Artifact, Job, get_stored_artifact


@dataclass(frozen=True)
class WaveformBlocks:
    """Recordings and their baseline, as blocks that need not be stored yet."""

    setup: Setup
    recordings: Sequence[Artifact]
    baselines: Sequence[Artifact | None]
    """One for each block of ``recordings``."""

    @classmethod
    def from_study(cls, study: Study, store: Store) -> Self:
        baselines, parts = ingest_baselines(study), study.split_by_baseline(study.recordings)
        pairs = [(block, baselines[valid_from]) for valid_from, cases in parts for block in ingest(store, cases)]
        return cls(study.setup, *zip(*pairs, strict=True))


def ingest_baselines(study: Study) -> dict[str, Artifact | None]:
    """A block for each of ``study.baselines``."""
    return {
        valid_from: None if baseline is None else ingest_whole(baseline, "ingest-baseline")
        for valid_from, baseline in study.baselines.items()
    }


class StageOutputs(NamedTuple):
    """The stored stages of one block of recordings."""

    features: Artifact
    detections: Artifact
    images: Artifact
    findings: Artifact


@dataclass(frozen=True)
class InferenceGraph:
    """A method applied to recordings, with an item of ``baselines`` and of ``outputs`` for each of their blocks."""

    method: Method
    calibrator: Calibrator
    baselines: Sequence[Artifact | None]
    outputs: list[StageOutputs]

    @classmethod
    def from_method(cls, inputs: WaveformBlocks, method: Method, options: Settings, model: Artifact | None) -> Self:
        calibrator = Calibrator(method.calibrate, inputs.setup, options)
        learner, defect_type = method.learner, method.get_family().defect_type

        def build_outputs(waveforms: Artifact, baseline: Artifact | None) -> StageOutputs:
            def label_block(block: Artifact) -> Artifact:
                return replace(block.with_labels(method=method.name), cases=waveforms.cases)

            calibration = calibrator, baseline
            features = label_block(compute_features(method.preprocess, waveforms, *calibration))
            detections = label_block(detect_damage(method.detect, features, defect_type, learner, model, *calibration))
            images = label_block(form_images(method.form_image, features, detections, learner, model, *calibration))
            findings = label_block(localize_defects(method.localize, images, detections, defect_type, *calibration))
            return StageOutputs(features, detections, images, findings)

        return cls(method, calibrator, inputs.baselines, list(map(build_outputs, inputs.recordings, inputs.baselines)))

    @classmethod
    def from_config(cls, inputs: WaveformBlocks, config: MethodConfig) -> Self:
        model = get_stored_artifact(config.model_key) if config.model_key else None
        if config.model and not model:
            model = ingest_whole(
                encode_safetensors(config.model.to_bytes()).expand_dims(case=["model"]), "ingest-weights"
            )
        return cls.from_method(inputs, config.method, config.options, model)

    @property
    def finding_blocks(self) -> list[Artifact]:
        return [output.findings for output in self.outputs]

    def get_case_outputs(self, case: str) -> StageOutputs:
        return next(output for output in self.outputs if case in output.findings.cases)

    def read_findings(self, pipeline: Pipeline) -> list[Finding]:
        pipeline.compute(self.finding_blocks)
        return [finding for block in self.finding_blocks for finding in decode_findings(pipeline.read(block))]

    def read_results(self, pipeline: Pipeline) -> Iterator[Result]:
        """One block at a time, as ``Locator.blocks`` yields them."""
        for index, output in enumerate(self.outputs):
            calibration = self.get_calibration(pipeline, index)
            yield decode_result(self.method, self.calibrator, calibration, *map(pipeline.read, output))

    def get_calibration(self, pipeline: Pipeline, index: int = 0) -> object:
        """That of the block ``index``, computed in this process."""
        pipeline.compute(filter(None, [baseline := self.baselines[index]]))
        return self.calibrator.get_calibration(Job(pipeline.store, ""), baseline.key if baseline else None)

    def build_plot(self, case: str) -> Artifact:
        outputs, family = self.get_case_outputs(case), self.method.get_family()
        return plot_case(
            self.method, family, case, outputs, self.calibrator, self.baselines[self.outputs.index(outputs)]
        )

    def build_evaluation(self, truth: Sequence[Finding]) -> Artifact:
        """Each block is scored against the truth of its own cases, so added cases leave the other scores cached."""
        scoring, name = self.method.get_family().load_scoring(), self.method.name
        truth_by_id = {finding.id: finding for finding in truth if finding.judged}
        findings, scores = [], []
        for output in self.outputs:
            if block_truth := [truth_by_id[case] for case in output.findings.cases if case in truth_by_id]:
                findings.append(output.findings)
                block = score_cases(scoring, block_truth, output.findings, output.images, self.calibrator.setup)
                scores.append(block.with_labels(method=name))
        return aggregate_scores(scoring, truth, findings, scores).with_labels(method=name)
