"""A conditional GAN of echo traces, small enough to train on fewer than 100 traces.

The condition is a layout: the arrival times of the ends and of each defect's two edges. The generator draws the
amplitudes of those echoes and the clutter level, and a fixed layer converts them into a complex envelope with random
phases. An echo is therefore always at its label, and no training trace is reproduced. The critic scores log envelopes.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from wavelocus.families.tube.networks.dense import DilatedStack

NEAR_END, FAR_END, FIRST_EDGE = 0, 1, 2
"""The order of a layout's reflectors. Each defect has two edges."""
LATENT_SIZE = 4
CONDITION_COUNT = 6


class Layout(NamedTuple):
    """Times are in steps from the direct wave's peak, which has unit amplitude."""

    times: Tensor
    """``[case, reflector]``; zero for one that is absent."""
    noise: Tensor
    """``[case]``: the RMS of white noise in the envelope."""

    def render_pulses(self, step_count: int, amplitudes: Tensor | float = 1.0) -> Tensor:
        """``[case, reflector, step]``: a Gaussian pulse at each reflector."""
        offsets = torch.arange(step_count, device=self.times.device) - self.times[..., None]
        return torch.exp(-(offsets**2).clamp(max=200) / 8) * ((self.times > 0) * amplitudes)[..., None]

    def render_conditions(self, step_count: int) -> Tensor:
        """Return ``[case, CONDITION_COUNT, step]``."""
        pulses, steps = self.render_pulses(step_count), torch.arange(step_count, device=self.times.device)
        ends = pulses[:, :FIRST_EDGE].sum(1)
        near, far = pulses[:, FIRST_EDGE::2].sum(1), pulses[:, FIRST_EDGE + 1 :: 2].sum(1)
        # Coincident edges are a crack, which is followed by a coda.
        coda_masks = ((near * far).cumsum(1) / 4).tanh(), (pulses[:, FAR_END].cumsum(1) / 4).tanh()
        return torch.stack([ends, near, far, *coda_masks, (steps / step_count).expand_as(ends)], 1)

    def describe_reflectors(self, step_count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return each reflector's 9 network inputs, whether it is a defect's edge, and its similarity to a crack."""
        times, index = self.times, torch.arange(self.times.shape[1], device=self.times.device)
        types = functional.one_hot(torch.where(index < FIRST_EDGE, index, FIRST_EDGE + index % 2))
        length = (times[:, 1::2] - times[:, ::2]).repeat_interleave(2, 1)
        is_edge = (index >= FIRST_EDGE) * (times > 0)
        crack = is_edge * torch.exp(-length.abs())
        preceding_cracks = (crack[:, None] * (times[:, None] < times[..., None] - 2)).sum(-1) / 2
        position, size = 4 * times / step_count - 2, is_edge * (length / 4).clamp(max=3)
        values = torch.stack([position, size, 2 * crack, preceding_cracks, torch.ones_like(times)], -1)
        return torch.cat([types.expand(len(times), -1, -1), values], -1), is_edge, crack


class Generator(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.heights = nn.Sequential(
            nn.Linear(9 + 2 * LATENT_SIZE, 32), nn.SiLU(), nn.Linear(32, 32), nn.SiLU(), nn.Linear(32, 1)
        )
        self.clutter = DilatedStack(CONDITION_COUNT + 3 + LATENT_SIZE, width, 1, (1, 3, 9, 27))
        self.repeat = nn.Parameter(torch.tensor(0.4))

    def forward(self, layout: Layout, pulse: Tensor, step_count: int, rng: torch.Generator | None = None) -> Tensor:
        """``[case, frequency]``: spectra of complex envelopes, without noise, at the frequencies of ``pulse``."""

        def draw_normal(*shape: int) -> Tensor:
            return torch.randn(*shape, generator=rng, device=pulse.device)

        times, (case_count, reflector_count) = layout.times, layout.times.shape
        case_latent = draw_normal(case_count, 1, LATENT_SIZE)
        defect_latent = draw_normal(case_count, reflector_count // 2, LATENT_SIZE).repeat_interleave(2, 1)
        attributes, is_edge, crack = layout.describe_reflectors(step_count)
        logits = self.heights(torch.cat([attributes, defect_latent, case_latent.expand_as(defect_latent)], -1))[..., 0]
        amplitudes = (logits - 2.5 * is_edge - 0.5).clamp(max=1).exp() * (times > 0)

        # A crack's two edges are one reflector, so they share a phase.
        phases = 7 * draw_normal(case_count, reflector_count)
        phases[:, FIRST_EDGE + 1 :: 2] = torch.where(crack > 0.3, phases.roll(1, 1), phases)[:, FIRST_EDGE + 1 :: 2]
        frequency = torch.fft.fftfreq(len(pulse), device=pulse.device)
        angles = phases[..., None] - 2 * torch.pi * times[..., None] * frequency
        echoes = torch.complex(*((amplitudes[..., None] * wave).sum(1) for wave in (angles.cos(), angles.sin())))
        multiples = self.repeat * echoes**2

        edge_pulses = layout.render_pulses(step_count, amplitudes * is_edge).sum(1)
        multiple_pulses = torch.fft.ifft(multiples.detach())[:, :step_count].abs()
        context = (1 + 50 * torch.stack([edge_pulses, edge_pulses.cummax(1).values, multiple_pulses], 1)).log()
        inputs = torch.cat(
            [layout.render_conditions(step_count), context, case_latent.mT.expand(-1, -1, step_count)], 1
        )
        level = (self.clutter(inputs)[:, 0] - 5.5).clamp(max=0).exp()
        speckle = torch.complex(draw_normal(case_count, step_count), draw_normal(case_count, step_count))
        return (1 + echoes + multiples + torch.fft.fft(level * speckle, len(pulse))) * pulse


class Gan(nn.Module):
    pulse: Tensor
    """The spectrum of one echo's envelope, on a transform twice as long as a trace."""

    def __init__(self, pulse: Tensor, width: int) -> None:
        super().__init__()
        self.register_buffer("pulse", pulse)
        # Attribute names are the keys of stored weights.
        self.maker, self.critic = Generator(width), DilatedStack(CONDITION_COUNT + 3, width, 1, (1, 2, 4, 8), stride=2)

    def compute_loss(self, envelopes: Tensor, layout: Layout) -> Tensor:
        """Sum the least-squares losses of generator and critic. Each has gradients only for its own parameters."""
        step_count = envelopes.shape[1]
        generated = torch.fft.ifft(self.maker(layout, self.pulse, step_count))[:, :step_count]
        generated = generated + layout.noise[:, None] * torch.randn_like(envelopes, dtype=torch.cfloat)
        conditions = layout.render_conditions(step_count)
        real = _make_critic_input(envelopes**2, conditions)
        fake = _make_critic_input(generated.real**2 + generated.imag**2, conditions)
        frozen = {name: value.detach() for name, value in self.critic.named_parameters()}
        generator_scores = torch.func.functional_call(self.critic, frozen, fake)
        real_scores, fake_scores = self.critic(torch.cat([real, fake.detach()]))[:, 0].chunk(2)
        # Without this weight, the many clutter steps would dominate the few defect steps.
        weight = 1 + 10 * functional.avg_pool1d(conditions[:, :3].sum(1), 2, ceil_mode=True)
        errors = (real_scores - 1) ** 2 + (fake_scores + 1) ** 2 + generator_scores[:, 0] ** 2
        return (weight * errors).mean() + 3 * _compute_moment_loss(real[:, 0], fake[:, 0], conditions)


def _make_critic_input(power: Tensor, conditions: Tensor) -> Tensor:
    """Stack the log envelope, its smoothed version without speckle, its mean, and ``conditions``."""
    level, smoothed = (0.25 * (values + 1e-7).log() + 2 for values in (power, functional.avg_pool1d(power, 5, 1, 2)))
    return torch.cat([torch.stack([level, smoothed, level.mean(1, keepdim=True).expand_as(level)], 1), conditions], 1)


def _compute_moment_loss(real: Tensor, fake: Tensor, conditions: Tensor) -> Tensor:
    """Return the Wasserstein distance between mean levels in each type of region. It stabilizes training."""
    regions = torch.cat([conditions[:, :5] ** 2, 1 - conditions[:, 3:5].amax(1, keepdim=True)], 1)
    totals = regions.sum(2)
    levels = [((regions * values[:, None]).sum(2) / (totals + 0.1)).sort(0).values for values in (real, fake)]
    return (levels[0] - levels[1]).abs().mean()
