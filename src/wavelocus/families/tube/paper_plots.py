"""Figures 4, 5 and 13e of the tube-intervals paper."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import fft, stats

from wavelocus.families.tube.calibration import TubeOptions, calibrate_setup
from wavelocus.families.tube.input_transforms import AngularField, MelSpectrogram, WignerVille
from wavelocus.families.tube.metrics import compute_composite_scores
from wavelocus.families.tube.preprocessing import decode_traces, preprocess_gated
from wavelocus.families.tube.training_data import compute_edge_times_us
from wavelocus.methods.experiment_config import Section
from wavelocus.report.page import Fragment, render_plot, render_table
from wavelocus.report.plot_style import BLUE, BLUE_COLOURMAP, RED, create_figure, escape_label
from wavelocus.report.reproduce import TrialResult
from wavelocus.schema import Array

SEGMENT_STATISTICS = {
    "Standard deviation": lambda rows: rows.std(axis=1),
    "Maximum": lambda rows: rows.max(axis=1),
    "Negated minimum": lambda rows: -rows.min(axis=1),
    "Mean magnitude": lambda rows: np.abs(rows).mean(axis=1),
    "Peak power": lambda rows: (np.abs(fft.rfft(rows)) ** 2).max(axis=1) / rows.shape[1] ** 2,
}
TRANSFORMS = {
    "Mel spectrogram": MelSpectrogram(),
    "Gramian angular field": AngularField(),
    "Wigner-Ville": WignerVille(),
}


def _iterate_labeled_traces(trial_result: TrialResult) -> Iterator[tuple[Array, Array, Array]]:
    """Yield each valid gated trace, its defects' sample bounds ``[defect, (start, end)]``, and those of its gate."""
    waveforms, sampling = trial_result.read_waveforms(), trial_result.setup.sampling
    calibration, truth = (
        calibrate_setup(trial_result.setup, None, TubeOptions()),
        {true.id: true for true in trial_result.truth},
    )
    case_ids = [case_id for case_id in waveforms["case"].values if case_id in truth]
    features, padding_us = preprocess_gated(waveforms.sel(case=case_ids), calibration), calibration.burst_us / 2
    for case_id, trace, samples in zip(case_ids, decode_traces(features), features["gated_trace"].values, strict=True):
        if trace.validity:
            defects_us = compute_edge_times_us(truth[case_id], trace, calibration) + np.array([-padding_us, padding_us])
            bounds_us = np.vstack([defects_us, (trace.gate_start_us, trace.gate_stop_us)])
            bounds = ((bounds_us - sampling.start_us) / sampling.step_us).astype(int)
            yield samples, bounds[:-1], bounds[-1]


def plot_segment_statistics(section: Section, trial_results: Sequence[TrialResult]) -> Iterator[Fragment]:
    """Compare a burst-length segment of each trace at its first defect with one at a random undamaged position."""
    setup, rng = trial_results[0].setup, np.random.default_rng(0)
    width, undamaged, damaged = round(setup.excitation.duration_us / setup.sampling.step_us), [], []
    for samples, defects, (first, last) in _iterate_labeled_traces(trial_results[0]):
        starts = np.arange(first, last - width)
        is_clear = ((starts[:, None] > defects[:, 1]) | (starts[:, None] + width < defects[:, 0])).all(axis=1)
        undamaged += [samples[start : start + width] for start in rng.permutation(starts[is_clear])[:1]]
        damaged += [samples[start : start + width] for start in defects[:, 0] if first <= start < last - width][:1]
    if not (undamaged and damaged):
        return
    with create_figure(2.6) as figure:
        panels = figure.subplots(1, len(SEGMENT_STATISTICS))
        for axes, (name, statistic) in zip(panels, SEGMENT_STATISTICS.items(), strict=True):
            values = [statistic(np.array(rows)) for rows in (undamaged, damaged)]
            axes.boxplot(values, tick_labels=["intact", "defect"], widths=0.5, flierprops={"markersize": 2})
            axes.set(yscale="log", title=f"{name}\np = {stats.mannwhitneyu(*values).pvalue:.1g}")
    counts = f"{len(undamaged)} intact segments and {len(damaged)} at defects"
    yield render_plot(figure, f"Figure 4: {counts}, one burst long, with Mann-Whitney p.")


def plot_transforms(section: Section, trial_results: Sequence[TrialResult]) -> Iterator[Fragment]:
    """Plot the trace with the most defects, and the three 2D network inputs computed from it."""
    if not (traces := list(_iterate_labeled_traces(trial_results[0]))):
        return
    samples, defects, _ = traces[np.argmax([len(defects) for _, defects, _ in traces])]
    with create_figure(5) as figure:
        panels = figure.subplot_mosaic([["trace"] * len(TRANSFORMS), list(TRANSFORMS)], height_ratios=[1, 1.6])
        panels["trace"].plot(samples, color=BLUE, linewidth=0.5)
        panels["trace"].set(xlabel="Sample", title="The trace, without its direct wave and end echo")
        for start, end in defects:
            panels["trace"].axvspan(start, end, color=RED, alpha=0.2, linewidth=0)
        for name, architecture in TRANSFORMS.items():
            (inputs,) = architecture.transform_traces(samples[None], trial_results[0].setup)
            panels[name].imshow(inputs, BLUE_COLOURMAP, origin="lower", aspect="auto")
            panels[name].set(xlabel="Frame", title=name)
    yield render_plot(
        figure, "Figure 5: one trace with its true intervals, and the three network inputs computed from it."
    )


def tabulate_scores(section: Section, trial_results: Sequence[TrialResult]) -> Iterator[Fragment]:
    scores = compute_composite_scores(
        {trial_result.trial.label: trial_result.metrics for trial_result in trial_results}
    )
    ranking = sorted(scores.items(), key=lambda item: -item[1])
    yield render_table(
        ["", "Composite score (Eq. 12)"], [[escape_label(name), round(score, 2)] for name, score in ranking]
    )
