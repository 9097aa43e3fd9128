import numpy as np
import pytest
import torch
from scipy.special import expit

from wavelocus import Locator
from wavelocus.configs.overrides import deep_merge
from wavelocus.families.plate.family import load_scoring
from wavelocus.families.plate.networks.ellipses import VIEW_COUNT, EllipseImager, backproject_profiles
from wavelocus.families.plate.networks.unet import UNet, compute_refinement_loss, make_gaussian_target
from wavelocus.families.plate.unet import find_peaks
from wavelocus.methods.experiment_config import ExperimentSuite
from wavelocus.methods.training_plan import TrainingPlan, generate_dataset
from wavelocus.metrics.scoring import compute_metrics
from wavelocus.physics.geometry import Grid
from wavelocus.readers.study import Study

SUITE = ExperimentSuite.load("sparse-path")
SETUP = SUITE.get_setup("sem-100")
RNG = np.random.default_rng(0)


@pytest.fixture(scope="module")
def sem_100():
    cases = generate_dataset(SUITE.sets["sem-100"], SETUP)
    return Study("SEM-100", SETUP, cases.waveforms, cases.baseline), cases.truth


@pytest.fixture(scope="module")
def model():
    """The recipe's model, with a sixth of its cases and a coarser grid."""
    recipe = SUITE.models["unet"].recipe
    changes = {
        "data": [recipe["data"][0] | {"cases": 250}],
        "architecture": {"step_mm": 7, "speed_search_pct": 0},
        "training": {"epochs": 6, "batch_size": 8},
    }
    return TrainingPlan.from_profile("unet", SETUP, changes=deep_merge(recipe, changes)).train()


def test_paper_profile_matches_published_network():
    training_plan = TrainingPlan.from_profile("unet", SETUP, "paper")
    network = training_plan.learner.network(training_plan.architecture, SETUP)
    assert sum(weights.numel() for weights in network.parameters()) == pytest.approx(30_000, rel=0.05)
    assert network.unet.encoders[0][0].weight.shape[:2] == (8, 2)
    assert network.grid.shape == (501, 301)


@pytest.mark.parametrize("shape", [(1, 1), (9, 14)])
def test_unet_accepts_any_image_size(shape):
    assert UNet(2, 8)(torch.zeros(3, 2, *shape)).shape == (3, *shape)


def test_target_and_loss_match_published_equations():
    x, y = np.arange(30.0), np.arange(20.0)
    target = np.exp(-((x - 11.5) ** 2 + (y[:, None] - 7) ** 2) / (2 * 4**2))
    defects = torch.tensor([[[11.5, 7], [np.inf, np.inf]]])
    np.testing.assert_allclose(make_gaussian_target(torch.tensor(x), torch.tensor(y), defects, 4)[0], target, atol=1e-7)

    logits, prior = RNG.normal(size=target.shape), RNG.uniform(size=target.shape)
    image = expit(logits)
    terms = (image - target) ** 2, -target * (1 - image) ** 2 * np.log(image), (1 - prior) * image
    actual = compute_refinement_loss(
        *map(torch.tensor, (logits, target, prior)), focal_weight=0.3, focal_exponent=2, physics_weight=0.07
    )
    assert actual.item() == pytest.approx(np.mean(terms, axis=(1, 2)) @ (1, 0.3, 0.07))


def test_backprojection_equals_per_path_interpolation():
    profiles, bins = RNG.normal(size=(2, 3, 1, 12)), RNG.uniform(0, 11, (3, 4, 5))
    expected = [sum(np.interp(at, range(12), p[0]) for p, at in zip(case, bins, strict=True)) for case in profiles]
    np.testing.assert_allclose(backproject_profiles(torch.tensor(profiles), torch.tensor(bins))[..., 0], expected)


def test_zeroed_path_equals_omitted_path():
    torch.manual_seed(0)
    imager, views, modes = EllipseImager(5, 1), torch.rand(1, 3, VIEW_COUNT, 50), torch.rand(1, 3, 2, 3)
    lengths_mm = 100 * torch.rand(3, 4, 5).sort(dim=0, descending=True).values
    views[:, 2] = 0
    torch.testing.assert_close(imager(views, modes, lengths_mm), imager(views[:, :2], modes[:, :2], lengths_mm[:2]))


def test_find_peaks_is_subpixel_and_omits_weak_peaks():
    grid, blobs = Grid(np.arange(0, 200.0, 2), np.arange(0, 100.0, 2)), [(40.7, 30.3, 0.6), (150.9, 61.2, 0.9)]
    image = sum(h * np.exp(-((grid.points_mm - (x, y)) ** 2).sum(-1) / 200) for x, y, h in [*blobs, (90, 80, 0.2)])
    for scale, expected in ((1, blobs[::-1]), (0.1, blobs[1:])):
        actual = [(peak.x_mm, peak.y_mm) for peak in find_peaks(scale * image, grid)]
        np.testing.assert_allclose(actual, np.array(expected)[:, :2], atol=0.15)


def test_small_model_halves_weighted_error_on_sem_100(sem_100, model):
    study, truth = sem_100
    weighted, refined = (
        compute_metrics(load_scoring(), truth, locator(study.recordings).cases)["mean_error_mm"]
        for locator in (Locator(study, "weighted"), Locator(study, "unet", model=model))
    )
    assert 15 <= weighted <= 25
    assert refined < 7.5


def test_batch_loss_is_mean_of_case_losses(model):
    training_plan = TrainingPlan.from_profile(
        "unet", SETUP, changes=deep_merge(model.record.recipe, {"data": {0: {"cases": 2}}})
    )
    batch = training_plan.learner.augment(next(training_plan.generate_examples()), RNG, training_plan.architecture)
    network = training_plan.learner.restore(model).train()
    combined, first, second = (
        training_plan.learner.loss(
            network, {name: torch.tensor(v[rows]) for name, v in batch.items()}, training_plan.architecture
        )
        for rows in ([0, 1], [0], [1])
    )
    assert combined.item() == pytest.approx((first + second).item() / 2, rel=1e-5)


def test_training_and_test_seeds_are_disjoint():
    for profile in ("quick", "paper"):
        suite = ExperimentSuite.load("sparse-path", profile)
        training_seeds = {data["seed"] for model_spec in suite.models.values() for data in model_spec.recipe["data"]}
        assert not training_seeds & {cases.seed for cases in suite.sets.values()}


def test_finding_is_independent_of_signal_unit_and_batch(sem_100, model):
    study, _ = sem_100
    batched = Locator(study, "unet", model=model)(study.recordings.isel(case=[0, 1, 2])).cases[2]
    for unit in (1e-9, 1e6):
        scaled = Study("scaled", SETUP, study.recordings * unit, study.baseline * unit)
        single = Locator(scaled, "unet", model=model)(scaled.recordings.isel(case=[2])).cases[0]
        assert vars(single.defects[0]) == pytest.approx(vars(batched.defects[0]), abs=0.11)


def test_undamaged_case_has_no_defect_and_dead_case_is_inconclusive(sem_100, model):
    study, _ = sem_100
    settings = SUITE.sets["sem-100"].settings | {"defects": [1]}
    cases = generate_dataset(
        SUITE.sets["sem-100"].model_copy(update={"cases": 3, "settings": settings}), SETUP
    ).waveforms
    cases["waveform"][2] = 0
    assert [case.damage for case in Locator(study, "unet", model=model)(cases).cases] == [False, False, None]
