import numpy as np
import pytest
import torch

from tests.array.helpers import assert_defects_match, make_setup, simulate_study
from wavelocus import Locator, locate
from wavelocus.families.array import learned
from wavelocus.families.array.metrics import compute_api, compute_snr_db
from wavelocus.families.array.network import AntiRectifier, Beamformer, BeamformerArchitecture
from wavelocus.methods.experiment_config import ExperimentSuite
from wavelocus.methods.training_plan import TrainingPlan

HOLE = [(20, 140)]


def test_anti_rectifier_preserves_normalized_features():
    features = torch.randn(2, 6, 3, 3, generator=torch.Generator().manual_seed(0))
    positive, negative = AntiRectifier()(features).chunk(2, dim=1)
    centred = features - features.mean(dim=1, keepdim=True)
    torch.testing.assert_close((positive - negative) * centred.norm(dim=1, keepdim=True), centred, atol=1e-4, rtol=1e-4)
    assert min(positive.min(), negative.min()) == 0


@pytest.mark.parametrize("turned", [True, False])
def test_equal_weights_give_delay_and_sum(turned):
    network = Beamformer(BeamformerArchitecture(filters=(4,), turned=turned), channel_count=8).eval()
    for parameter in network.layers[-1].parameters():
        torch.nn.init.zeros_(parameter)
    block = torch.randn(1, 5, 6, 8, 2, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(network(block), torch.view_as_complex(block).mean(dim=-1).abs())


def test_paper_profile_has_published_layers_and_block_shape():
    plan = TrainingPlan.from_profile("cnn", make_setup(), "paper", {"data": {"0": {"cases": 2}}})
    layers = [
        m for m in learned.build_network(plan.architecture, plan.setup).modules() if isinstance(m, torch.nn.Conv2d)
    ]
    assert [(layer.in_channels, layer.kernel_size) for layer in layers[:4]] == [(n, (7, 7)) for n in (16, 64, 128, 64)]
    assert next(plan.generate_examples())["block"].shape == (2, 1, 101, 201, 8, 2)


@pytest.mark.parametrize("method", ["cnn", "fcnn"])
def test_trained_network_outperforms_das_and_is_invariant_to_tiling(method, monkeypatch):
    study = simulate_study(make_setup(), HOLE)
    overrides = {
        "data": {"0": {"cases": 40}},
        "specimens": 1,
        "architecture": {"filters": (12, 12), "crop": 10, "kernel": 3 if method == "cnn" else 1},
        "training": {"epochs": 25, "learning_rate": 0.02},
    }
    locator = Locator(study, method, model=TrainingPlan.from_profile(method, study.setup, "quick", overrides).train())
    result, das = locator(study.recordings), locate(study, "das")
    assert_defects_match(result.cases[0], HOLE, 3)
    assert compute_api(result.images[0]) < compute_api(das.images[0]) / 2
    network_db, das_db = (compute_snr_db(each.images[0], das.cases[0].defects, study.setup) for each in (result, das))
    assert network_db > das_db + 5
    monkeypatch.setattr(learned, "TILE_SIZE", 60)
    np.testing.assert_allclose(locator(study.recordings).images, result.images, atol=1e-6)


def test_recipe_hole_positions_match_table_labels():
    suite = ExperimentSuite.load("array-beamformer")
    for trial in (trial for section in suite.sections[:2] for trial in section.trials):
        [[(x, y)]] = suite.sets[trial.set].settings["at_mm"]
        assert trial.label.replace("−", "-").endswith(f"({x}, {y})")
        assert suite.sets[trial.set].seed not in {
            data.seed for data in TrainingPlan.from_profile("cnn", make_setup()).list_datasets(has_labeled=False)
        }
