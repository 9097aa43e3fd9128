"""Every flow as a whole command, in wall time, and in the resident memory of the command and its workers together."""

import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

from benchmarks.harness import Row
from wavelocus.configs.examples import EXAMPLES_DIRECTORY
from wavelocus.methods.experiment_config import ExperimentSuite

WAVELOCUS = Path(sys.executable).with_name("wavelocus")
PLATE, TUBE = (EXAMPLES_DIRECTORY / kind / "study.yaml" for kind in ("plate", "tube"))
METHODS = "--method=weighted", "--method=uniform", "--method=rapid"
TRAINING = "data=[{kind: sem, cases: 16}]", "specimens=1", "training.epochs=1"
TUNING = "data.0.cases=12", "training.epochs=1", "search={trees: 2, rounds: 0, epochs: 1}"


@dataclass(frozen=True)
class Measurement:
    result: dict[str, Any]
    wall_s: float
    peak_mb: float
    largest_process_mb: float

    def to_row(self, label: str) -> Row:
        return Row(label, self.wall_s, peak_mb=self.peak_mb)

    def get_stage_seconds(self, name: str) -> float:
        return next(stage["seconds"] for stage in self.result["stages"] if stage["name"] == name)


@dataclass(frozen=True)
class CommandRunner:
    directory: Path

    @property
    def env(self) -> dict[str, str]:
        paths = {"WAVELOCUS_HOME": "home", "WAVELOCUS_STORE": "store", "PREFECT_HOME": "profile"}
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
        return inherited | {name: str(self.directory / path) for name, path in paths.items()}

    @contextmanager
    def start_service(self) -> Iterator[None]:
        command = [WAVELOCUS, "up", "--workers=2", "--port=0", "--json"]
        with subprocess.Popen(command, env=self.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as service:
            try:
                json.loads(service.stdout.readline())
                yield
            finally:
                service.terminate()

    def run_flow(self, *arguments: object) -> Measurement:
        command, start = [WAVELOCUS, "run", *map(str, arguments), "--json"], time.perf_counter()
        peak = largest = 0
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with psutil.Popen(command, env=self.env, cwd=self.directory, **pipes) as process:
            while True:
                with suppress(psutil.Error):
                    sizes = [each.memory_info().rss for each in (process, *process.children(recursive=True))]
                    peak, largest = max(peak, sum(sizes)), max(largest, *sizes)
                with suppress(subprocess.TimeoutExpired):
                    output, errors = process.communicate(timeout=0.5)
                    break
        if process.returncode:
            raise AssertionError(errors)
        return Measurement(json.loads(output), time.perf_counter() - start, peak / 1e6, largest / 1e6)

    def run_cached_flow(self, *arguments: object) -> Measurement:
        """Return the median of three fully cached runs."""
        runs = sorted((self.run_flow(*arguments) for _ in range(3)), key=lambda run: run.wall_s)
        if not all(stage["cached"] for run in runs for stage in run.result["stages"]):
            raise AssertionError(f"run {arguments[0]} was not cached")
        return runs[1]

    def generate_cases(self, cases: int, workers: int) -> Measurement:
        with TemporaryDirectory() as store:
            options = "--kind=sem", f"--cases={cases}", "--workers", workers, "--store", store
            return self.run_flow("generate", PLATE, *options)


def run_benchmark(cases: int = 10, generated: int = 1000, job_s: float = 65) -> Iterator[Row]:
    """Studies of ``cases``, sets of ``generated``, each also ten times larger; and a job of ``job_s`` on one worker."""
    with TemporaryDirectory() as name:
        runner = CommandRunner(Path(name))
        with runner.start_service():
            yield from time_inspection_flows(runner, cases)
            yield from time_learning_flows(runner)
            yield from time_generation(runner, generated, job_s)
        standalone = "locate", PLATE, "--store=standalone"
        yield runner.run_flow(*standalone).to_row("`run locate`, the plate example, with its own server and cluster")
        yield runner.run_flow(*standalone).to_row("`run locate`, the plate example, cached, with its own server")


def time_inspection_flows(runner: CommandRunner, base_count: int) -> Iterator[Row]:
    """On the workers of ``up``, whose memory is not the command's."""
    # The first run loads the kernels.
    runner.run_flow("evaluate", *_generate_study(runner, 2, seed=0), "--method=likelihood", *METHODS)
    for seed, cases in enumerate((base_count, 10 * base_count), 1):
        study, truth = _generate_study(runner, cases, seed)
        yield runner.run_flow("locate", study).to_row(f"`run locate`, {cases} cases, server up")
        watched = runner.run_flow("watch", study, "--settle-s=0", "--method=weighted", "--store=watched")
        yield watched.to_row(f"`run watch --method weighted`, {cases} new cases, server up")
        measurement = runner.run_flow("evaluate", study, truth, *METHODS)
        yield measurement.to_row(f"`run evaluate`, 3 methods, {cases} cases, server up")
        grown = runner.run_flow("grow", PLATE, "--kind=sem", f"--cases={cases}", "--seed=9")
        yield grown.to_row(f"`run grow`, {cases} cases, server up")
    measurement = runner.run_cached_flow("evaluate", study, truth, *METHODS)
    yield measurement.to_row(f"`run evaluate`, {cases} cases, cached, server up")


def time_learning_flows(runner: CommandRunner) -> Iterator[Row]:
    """Time each flow on a minimal job, which measures its overhead."""
    train = "train", PLATE, "--method=unet", *(f"--set={setting}" for setting in TRAINING)
    for ranks in (1, 2):
        trained = runner.run_flow(*train, f"--ranks={ranks}", f"--store=ranks-{ranks}")
        yield trained.to_row(f"`run train --ranks {ranks}`, unet, one epoch of 16 cases, server up")
    tuned = runner.run_flow("tune", TUBE, *(f"--set={setting}" for setting in TUNING))
    yield tuned.to_row("`run tune`, two trials of one epoch, server up")
    section = ExperimentSuite.load("sparse-path").sections[0].model_dump(mode="json")
    section["trials"] = [trial for trial in section["trials"] if trial["method"] == "weighted"][:1]
    changes = f"--set=sections={json.dumps([section])}", f"--set=sets.{section['trials'][0]['set']}.cases=10"
    measurement = runner.run_flow("reproduce", "sparse-path", *changes)
    yield measurement.to_row("`run reproduce`, one trial of 10 cases, server up")


def time_generation(runner: CommandRunner, base_count: int, job_s: float) -> Iterator[Row]:
    runs = {cases: runner.generate_cases(cases, 2) for cases in (base_count, 10 * base_count)}
    yield from (run.to_row(f"`run generate`, {cases} cases, 2 workers of its own") for cases, run in runs.items())
    # The difference excludes the start-up time.
    small_s, large_s = (run.get_stage_seconds("generate") for run in runs.values())
    case_s = 2 * (large_s - small_s) / (9 * base_count)
    cases = base_count * math.ceil(job_s / case_s / base_count)
    two, one = runs.get(cases) or runner.generate_cases(cases, 2), runner.generate_cases(cases, 1)
    two_s, one_s = (run.get_stage_seconds("generate") for run in (two, one))
    yield Row(f"The generation stage, {cases} cases, 2 workers", two_s, "1 worker", one_s)


def _generate_study(runner: CommandRunner, cases: int, seed: int) -> tuple[str, str]:
    runner.run_flow("generate", PLATE, "--kind=sem", f"--cases={cases}", f"--seed={seed}", f"--out=set-{seed}")
    return f"set-{seed}/study.yaml", f"--truth=set-{seed}/truth.json"
