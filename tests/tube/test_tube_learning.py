import numpy as np
import pytest
import torch

from tests.tube.synthetic_traces import make_setup, make_trace, make_waveforms, trace_rays
from wavelocus.errors import InputError
from wavelocus.families.tube.family import load_scoring
from wavelocus.families.tube.networks.slots import PRESENCE_WEIGHT, compute_slot_loss
from wavelocus.findings import Finding, IntervalDefect
from wavelocus.learning.tree_seed import TreeSeedSettings, minimize_loss
from wavelocus.methods.learner import DatasetSpec
from wavelocus.methods.selection import select_method
from wavelocus.methods.training_plan import TrainingPlan, generate_dataset
from wavelocus.metrics.scoring import compute_metrics

SETUP = make_setup(step_us=2, record_us=1400)
SINGLE_WELD_SETTINGS = {"defects": (1, 1), "crack_share": 0, "weld_share": 1, "any_length": True}


def run_method(name, waveforms, model=None, setup=SETUP):
    method = select_method(name, setup)
    restored = model and method.learner.restore(model)
    calibration = method.calibrate(setup, None, method.options())
    return method.run_stages(waveforms, calibration, restored)[-1]


@pytest.fixture(scope="module")
def datasets():
    return [
        generate_dataset(DatasetSpec(kind="tube", cases=n, seed=seed, settings=SINGLE_WELD_SETTINGS), SETUP)
        for seed, n in ((1, 400), (2, 40))
    ]


MEL_ARCHITECTURE = {"n_mels": 8, "n_fft": 48, "hop_length": 24}


@pytest.mark.parametrize(
    ("name", "architecture"),
    [
        ("dense-cnn", {"width": 16}),
        ("mel-cnn", MEL_ARCHITECTURE),
        ("mel-cnn", MEL_ARCHITECTURE | {"coarse": {"frames": 32}}),
        ("mel-cnn", MEL_ARCHITECTURE | {"pool": True, "blocks": [(8, 2, 1), (16, 4, 2)]}),
        ("1d-cnn", {"frames": 64}),
        ("gaf-cnn", {"frames": 24}),
        ("wvd-cnn", {"bins": 8, "frames": 24}),
        ("svr", {}),
    ],
)
def test_model_learns_to_locate_weld_without_false_alarms(datasets, name, architecture):
    changes = {
        "data": [],
        "labelled_repeats": 1,
        "architecture": architecture,
        "training": {"epochs": 10, "batch_size": 24},
    }
    model = TrainingPlan.from_profile(name, SETUP, changes=changes).train(datasets[0])
    scores = compute_metrics(load_scoring(), datasets[1].truth, run_method(name, datasets[1].waveforms, model))
    assert scores["hit30_pct"] > 60  # Random intervals score about 10 %.
    assert scores["false_alarm_pct"] < 35
    assert run_method(name, make_waveforms(SETUP, np.zeros(700)), model)[0].damage is None


def test_dense_cnn_reports_more_than_three_defects():
    setup, positions_mm = make_setup(length_mm=3000, step_us=2), [400, 950, 1490, 2020, 2640]
    changes = {"data": {0: {"cases": 300}}, "architecture": {"width": 16}, "training": {"epochs": 12, "batch_size": 16}}
    model = TrainingPlan.from_profile("dense-cnn", setup, changes=changes).train()
    (finding,) = run_method(
        "dense-cnn",
        make_waveforms(
            setup, make_trace(setup, trace_rays([(position_mm, 0.06) for position_mm in positions_mm], 3000))
        ),
        model,
        setup,
    )
    assert sorted(defect.start_mm for defect in finding.defects) == pytest.approx(positions_mm, abs=30)


def test_cwt_detects_strong_echoes(datasets):
    assert (
        compute_metrics(load_scoring(), datasets[1].truth, run_method("cwt", datasets[1].waveforms))["hit50_pct"] > 90
    )


def test_truth_in_millimetres_gives_same_targets(datasets):
    plan, cases = TrainingPlan.from_profile("1d-cnn", SETUP), datasets[1]
    millimetre_truth = [
        Finding(f.id, tuple(IntervalDefect(d.start_mm, d.end_mm, None, None) for d in f.defects)) for f in cases.truth
    ]
    full, converted = (
        plan.make_examples(type(cases)(cases.waveforms, t), plan.calibrate(None), 0)
        for t in (cases.truth, millimetre_truth)
    )
    assert converted["slots"] == pytest.approx(full["slots"], abs=2 / 700)


def test_empty_slots_contribute_only_presence_loss():
    predicted = torch.tensor([[[0.2, 0.4, 0.0], [0.9, 5.0, 0.0], [-3.0, 1.0, 0.0]]])
    loss = compute_slot_loss(predicted, torch.tensor([[[0.1, 0.2], [0, 0], [0, 0]]]))
    assert loss.item() == pytest.approx((0.1**2 + 0.2**2) / 2 + PRESENCE_WEIGHT * np.log(2))


def test_gan_matches_echo_amplitudes_and_labels_without_copying_traces(datasets):
    training_set = datasets[0].select_cases(range(40))
    generated, untrained = (
        generate_dataset(DatasetSpec(kind="gan", cases=40, settings={"steps": n}), SETUP, training_set)
        for n in (300, 1)
    )
    scores = compute_metrics(load_scoring(), generated.truth, run_method("echo", generated.waveforms))
    assert scores["hit50_pct"] > 85
    assert scores["false_alarm_pct"] < 25

    def compute_log_reflection(cases):
        return np.log(
            np.median([f.defects[0].reflection_pct for f in run_method("echo", cases.waveforms) if f.defects])
        )

    assert abs(compute_log_reflection(generated) - compute_log_reflection(training_set)) < 0.5 * abs(
        compute_log_reflection(untrained) - compute_log_reflection(training_set)
    )
    new, old = (cases.waveforms["waveform"].values[:, 0, 40:] for cases in (generated, training_set))
    nearest = np.linalg.norm(new[:, None] - old, axis=-1).min(axis=1)
    assert (nearest > 0.1 * np.linalg.norm(new, axis=1)).all()


def test_gan_places_specified_defects(datasets):
    def generate_cases(defects):
        spec = DatasetSpec(kind="gan", cases=2, settings={"steps": 1, "width": 2, "defects": defects})
        return generate_dataset(spec, SETUP, datasets[0].select_cases(range(4)))

    generated = generate_cases([[{"at_mm": 700, "size_mm": 40}], []])
    (defect,), () = (case.defects for case in generated.truth)
    assert (defect.start_mm, defect.end_mm, defect.size_mm) == pytest.approx((680, 720, 40))
    peaks = np.abs(generated.waveforms["waveform"].values[:, 0, defect.start_sample : defect.end_sample]).max(axis=1)
    assert peaks[0] > 2 * peaks[1]
    for spec, message in [
        ({"at_mm": 700, "kind": "weld"}, "no kind"),
        ({}, "needs the at_mm"),
        ({"at_mm": 1e5}, "at_mm"),
    ]:
        with pytest.raises(InputError, match=message):
            generate_cases(spec)


OBJECTIVES = {
    "sphere": lambda x: ((10 * x - 3) ** 2).sum(axis=1),
    "rastrigin": lambda x: (10 + (10 * x - 3) ** 2 - 10 * np.cos(2 * np.pi * (10 * x - 3))).sum(axis=1),
    "rosenbrock": lambda x: (100 * (4 * x[:, 1:] - 2 - (4 * x[:, :-1] - 2) ** 2) ** 2 + (3 - 4 * x[:, :-1]) ** 2).sum(
        axis=1
    ),
}


@pytest.mark.parametrize("name", OBJECTIVES)
def test_tree_seed_outperforms_random_search_at_equal_trial_count(name):
    function, tree_seed_losses, random_losses = OBJECTIVES[name], [], []
    for seed in range(10):
        plan = TreeSeedSettings(rounds=100, seed=seed)
        points, losses = minimize_loss(function, 7, plan)
        assert points.shape == (plan.trials, 7)
        assert np.array_equal(losses, function(points))
        tree_seed_losses.append(losses.min())
        random_losses.append(function(np.random.default_rng(seed).random(points.shape)).min())
    assert np.median(tree_seed_losses) < 0.6 * np.median(random_losses)
