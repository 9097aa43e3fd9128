"""``wavelocus run`` and ``wavelocus demo``: the commands that run flows."""

from collections.abc import Callable
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from wavelocus.cli.options import (
    PLUGIN_METAVAR,
    FailOption,
    JsonOption,
    MethodOption,
    ModelOption,
    OutOption,
    SchedulerOption,
    SetOption,
    StoreOption,
    StudyArgument,
    WorkersOption,
    make_method_option,
    make_out_option,
    make_set_option,
    parse_settings,
    validate_cluster_options,
)
from wavelocus.cli.output import (
    exit_on_damage,
    exit_on_io_error,
    log_message,
    print_findings,
    print_json,
    print_output_paths,
    print_table,
)
from wavelocus.errors import InputError
from wavelocus.report.summary import format_number

app = typer.Typer(help="Run a Prefect flow over Dask, with every stage cached in the store.", no_args_is_help=True)

JsonObject = dict[str, Any]
ResultPrinter = Callable[[JsonObject], None]
ProfileOption = Annotated[
    str, typer.Option(metavar="quick|paper", help="paper has the published settings, and takes much longer.")
]
LabelsOption = Annotated[
    Path | None, typer.Option("--truth", metavar="FILE", help="The ground truth of the study's cases, for training.")
]
KindOption = Annotated[
    str, typer.Option(metavar=PLUGIN_METAVAR, help="The simulator: sem, unimodal, tube, gan, fullwave, or your own.")
]
SimulatorSetOption = Annotated[list[str] | None, make_set_option("a simulator setting, as in snr_db=[20,30]")]


def _launch_flow(
    flow: str,
    parameters: JsonObject,
    print_result: ResultPrinter,
    *,
    store: StoreOption = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run ``flow`` and print its result. The keyword-only parameters are options of every ``run`` command."""
    validate_cluster_options(workers, scheduler)
    from wavelocus.service.session import run_flow

    fail_on_damage = parameters.pop("fail_on_damage", False)  # An option of the command, and not of its flow.
    with exit_on_io_error("Finished blocks are kept: remove the cause, and run the command again."):
        result = run_flow(flow, parameters, store=store, workers=workers, scheduler=scheduler, log=log_message)
    if as_json:
        print_json(result)
    else:
        print_table(["Stage", "Key", "Blocks", "Seconds"], list(map(_format_stage, result["stages"])), text_columns=2)
        print()
        print_result(result)
        print_output_paths(result)
    if fail_on_damage:
        exit_on_damage({case["damage"] for case in result["cases"]})


def _register_flow(flow: str, print_result: ResultPrinter) -> Callable[[Callable[..., JsonObject]], None]:
    """Decorate a function from command-line options to the parameters of ``flow``, to add ``wavelocus run FLOW``."""

    def register_command(get_parameters: Callable[..., JsonObject]) -> None:
        common_options = [p for p in signature(_launch_flow).parameters.values() if p.kind is p.KEYWORD_ONLY]

        def run_command(**arguments: Any) -> None:
            common_arguments = {option.name: arguments.pop(option.name) for option in common_options}
            _launch_flow(flow, get_parameters(**arguments), print_result, **common_arguments)

        # Typer derives a command's options from its signature.
        options = [*signature(get_parameters).parameters.values(), *common_options]
        run_command.__signature__ = Signature(options)  # type: ignore[attr-defined]
        app.command(flow, help=get_parameters.__doc__)(run_command)

    return register_command


def _format_stage(stage: JsonObject) -> list[str]:
    blocks = f"{stage['blocks']} cached" if stage["cached"] else f"{stage['computed']} of {stage['blocks']} computed"
    return [stage["title"], stage["key"], blocks, f"{stage['seconds']:.1f}"]


def _print_cases(result: JsonObject) -> None:
    from wavelocus.findings import Finding, IntervalDefect, PointDefect

    findings = []
    for case in result["cases"]:
        defects = tuple((PointDefect if "x_mm" in defect else IntervalDefect)(**defect) for defect in case["defects"])
        scores = case["damage_index"], case["threshold"]
        findings.append(Finding(case["id"], defects, case["damage"] is not None, *scores, tuple(case["warnings"])))
    if findings:
        print_findings(result["method"], findings)


@_register_flow("locate", _print_cases)
def _get_locate_parameters(
    study: StudyArgument,
    method: MethodOption = "auto",
    settings: SetOption = None,
    model: ModelOption = None,
    out: OutOption = None,
    fail_on_damage: FailOption = False,
) -> JsonObject:
    """Detect damage in every case of a study, and locate the defects."""
    parameters = {"study": study, "method": method, "options": parse_settings(settings), "model": model, "out": out}
    return parameters | {"fail_on_damage": fail_on_damage}


def run_demo(out: OutOption = None, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Run the locate flow on the bundled example, and write its report (by default into ./wavelocus-demo)."""
    from wavelocus.configs.examples import EXAMPLES_DIRECTORY

    log_message("The example is a simulated aluminium plate with five sensors, and a hole at x = 150 mm, y = 250 mm.")
    parameters = {"study": EXAMPLES_DIRECTORY / "plate" / "study.yaml", "out": out or Path("wavelocus-demo")}
    _launch_flow("locate", parameters, _print_cases, store=store, as_json=as_json)


def _print_metrics(result: JsonObject) -> None:
    by_method = result["metrics"]
    names = dict.fromkeys(name for metrics in by_method.values() for name in metrics)
    print_table(["", *by_method], [[name, *(format_number(m.get(name)) for m in by_method.values())] for name in names])


@_register_flow("evaluate", _print_metrics)
def _get_evaluate_parameters(
    study: StudyArgument,
    truth: Annotated[Path, typer.Option(metavar="FILE", help="The known defects: JSON, or an edited findings.csv.")],
    methods: Annotated[
        list[str] | None, make_method_option("May be repeated. By default all built-in methods that need no training.")
    ] = None,
    settings: SetOption = None,
    out: OutOption = None,
) -> JsonObject:
    """Compare methods with the ground truth, in one table."""
    return {"study": study, "truth": truth, "methods": methods, "options": parse_settings(settings), "out": out}


def _print_new_cases(result: JsonObject) -> None:
    _print_cases(result)
    print(f"State: {result['state']}. Tracked defects: {len(result['tracks'])}. New alarms: {len(result['alarms'])}.")
    print(f"{len(result['cases'])} new, {len(result['waiting'])} waiting, {len(result['history'])} in the history.")


@_register_flow("watch", _print_new_cases)
def _get_watch_parameters(
    study: StudyArgument,
    method: MethodOption = "auto",
    settings: SetOption = None,
    settle_s: Annotated[float, typer.Option(min=0, help="Skip files modified less than this many seconds ago.")] = 30,
    out: OutOption = None,
    confirm: Annotated[str, typer.Option(metavar="N/M", help="Alarm on a condition in N of M recordings.")] = "2/3",
    growth_pct: Annotated[float, typer.Option(help="Alarm when a defect has grown by this much.")] = 25,
    silence: Annotated[
        str | None, typer.Option(metavar="TIME", help="Alarm after this long without a recording, as in 6h.")
    ] = None,
    pool: Annotated[int, typer.Option(metavar="N", help="Also inspect the mean of up to this many recordings.")] = 8,
) -> JsonObject:
    """Inspect a study's new recordings, update its history and tracks, and raise alarms."""
    rules = {"confirm": confirm, "growth_pct": growth_pct, "silence": silence, "pool": pool}
    return {
        "study": study,
        "method": method,
        "options": parse_settings(settings),
        "settle_s": settle_s,
        "out": out,
        **rules,
    }


@_register_flow("generate", lambda result: print_output_paths(result, ["dataset", "baseline"]))
def _get_generate_parameters(
    study: StudyArgument,
    kind: KindOption,
    cases: Annotated[int, typer.Option(metavar="N", help="The number of cases.")] = 100,
    seed: Annotated[int, typer.Option(metavar="S", help="The random seed.")] = 0,
    truth: LabelsOption = None,
    settings: SimulatorSetOption = None,
    out: Annotated[Path | None, make_out_option("the set's study file, its ground truth and a report")] = None,
) -> JsonObject:
    """Simulate labelled cases for a study's setup."""
    dataset = {"kind": kind, "cases": cases, "seed": seed, "settings": parse_settings(settings)}
    return {"study": study, "truth": truth, "out": out, **dataset}


def _print_dataset_size(result: JsonObject) -> None:
    print(f"The set has {result['cases']} cases in {len(result['batches'])} batches: {result['dataset']}")


@_register_flow("grow", _print_dataset_size)
def _get_grow_parameters(
    study: StudyArgument,
    kind: KindOption,
    cases: Annotated[int, typer.Option(metavar="N", min=1, help="The number of cases to add.")] = 100,
    seed: Annotated[int, typer.Option(metavar="S", min=0, help="The random seed. Each seed has its own set.")] = 0,
    settings: SimulatorSetOption = None,
    truth: LabelsOption = None,
) -> JsonObject:
    """Add a batch of new cases to a synthetic set."""
    dataset = {"kind": kind, "cases": cases, "seed": seed, "settings": parse_settings(settings)}
    return {"study": study, "truth": truth, **dataset}


def _parse_mixed_dataset(assignment: str) -> JsonObject:
    kind, _, case_count = (text.strip() for text in assignment.rpartition("="))
    if not (kind and case_count.isdecimal()):
        raise InputError(f"--mix {assignment!r}: write KIND=CASES, as in fullwave=200.")
    return {"kind": kind, "cases": int(case_count)}


@_register_flow("train", lambda result: print_output_paths(result, ["model"]))
def _get_train_parameters(
    study: StudyArgument,
    method: Annotated[str, make_method_option("A learned method, such as unet.")],
    profile: ProfileOption = "quick",
    truth: LabelsOption = None,
    ranks: Annotated[int, typer.Option(metavar="N", min=1, help="Split each batch among this many processes.")] = 1,
    mix: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND=CASES", help="Also train on this simulator, as in fullwave=200. May be repeated."),
    ] = None,
    settings: Annotated[list[str] | None, make_set_option("the profile's recipe, as in training.epochs=40")] = None,
    out: Annotated[Path | None, make_out_option("the model file and a report")] = None,
) -> JsonObject:
    """Simulate data for a study, and train a model for `locate`."""
    changes = ({"mix": list(map(_parse_mixed_dataset, mix))} if mix else {}) | parse_settings(settings)
    recipe = {"method": method, "profile": profile, "changes": changes}
    return {"study": study, "truth": truth, "ranks": ranks, "out": out, **recipe}


def _print_best_settings(result: JsonObject) -> None:
    print_table(["Setting", "Best"], [[name, f"{value:g}"] for name, value in result["best"].items()])
    print_output_paths(result, ["model"])


@_register_flow("tune", _print_best_settings)
def _get_tune_parameters(
    study: StudyArgument,
    method: Annotated[str, make_method_option("A learned method that has a search space.")] = "mel-cnn",
    profile: ProfileOption = "quick",
    truth: LabelsOption = None,
    settings: Annotated[list[str] | None, make_set_option("the search or the recipe, as in search.rounds=5")] = None,
    out: Annotated[Path | None, make_out_option("the trials and their pair plot")] = None,
) -> JsonObject:
    """Search a model's hyperparameters with the tree-seed algorithm, and train a model with the best."""
    recipe = {"method": method, "profile": profile, "changes": parse_settings(settings)}
    return {"study": study, "truth": truth, "out": out, **recipe}


def _print_trials(result: JsonObject) -> None:
    rows = []
    for trial in result["trials"]:
        name = trial["headline"]
        value = f"{trial['metrics'][name]:.3g}" if name in trial["metrics"] else "–"
        rows.append([trial["section"], trial["label"], name, value, str(trial["paper"].get(name, "–"))])
    print_table(["Section", "Trial", "Metric", "Reproduced", "Paper"], rows, text_columns=3)


@_register_flow("reproduce", _print_trials)
def _get_reproduce_parameters(
    recipe: Annotated[
        str,
        typer.Argument(
            metavar="RECIPE", help="sparse-path, array-beamformer, tube-intervals, or the path of a recipe file."
        ),
    ],
    profile: ProfileOption = "quick",
    study: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A study to use instead of simulated cases, with --truth.")
    ] = None,
    truth: LabelsOption = None,
    settings: Annotated[list[str] | None, make_set_option("the recipe, as in sets.sem-100.seed=7")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="For the report; by default RECIPE-PROFILE.")] = None,
) -> JsonObject:
    """Run the experiments of a recipe, and report their metrics next to the published ones."""
    suite = {"recipe": recipe, "profile": profile, "changes": parse_settings(settings)}
    return {"study": study, "truth": truth, "out": out, **suite}
