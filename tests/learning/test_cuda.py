"""Training on a GPU, compared with training on the CPU."""

import numpy as np
import pytest
import torch

from wavelocus.learning.process_group import join_process_group
from wavelocus.methods.experiment_config import ExperimentSuite
from wavelocus.methods.training_plan import TrainingPlan

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA device")

SETUPS = {
    "plate": ExperimentSuite.load("sparse-path").get_setup("sem-100"),
    "array": ExperimentSuite.load("array-beamformer").get_setup("a0-1"),
    "tube": ExperimentSuite.load("tube-intervals").get_setup("tubes"),
}


def make_plan(method, specimen, device):
    training = {"epochs": 3, "batch_size": 8, "learning_rate": 1e-4, "bfloat16": False, "device": device}
    changes = {"data": {0: {"cases": 16}}, "specimens": 1, "training": training}
    return TrainingPlan.from_profile(method, SETUPS[specimen], changes=changes)


@pytest.mark.parametrize(
    ("method", "specimen"), [("unet", "plate"), ("cnn", "array"), ("dense-cnn", "tube"), ("mel-cnn", "tube")]
)
def test_cuda_losses_match_cpu_with_and_without_resume(method, specimen):
    cpu_plan, gpu_plan, checkpoints = make_plan(method, specimen, "cpu"), make_plan(method, specimen, "cuda"), []
    examples = list(cpu_plan.generate_examples())
    expected = cpu_plan.fit(examples, checkpoint=checkpoints.append).record.losses
    for resume in (None, checkpoints[0]):
        np.testing.assert_allclose(gpu_plan.fit(examples, resume=resume).record.losses, expected, rtol=0.02)


def test_nccl_rank_matches_single_process():
    gpu_plan, files = make_plan("dense-cnn", "tube", "cuda"), {}
    expected = gpu_plan.train().record.losses
    with join_process_group(0, 1, "cuda", files.__setitem__, files.get):
        assert torch.distributed.get_backend() == "nccl"
        np.testing.assert_allclose(gpu_plan.train().record.losses, expected, rtol=0.02)
    torch.distributed.destroy_process_group()
