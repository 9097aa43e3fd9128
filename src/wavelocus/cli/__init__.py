"""The command line. Commands defer their heavy imports, so that ``--help`` starts without NumPy."""

import atexit
import gc
import io
import os
import sys
from typing import Annotated

import typer

from wavelocus import __version__
from wavelocus.cli import dispersion, locate, monitoring, run, show, store, study_file, up
from wavelocus.errors import InputError

app = typer.Typer(
    help="Locate defects in plates and tubes from ultrasonic guided-wave recordings.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("locate")(locate.locate_defects)
app.command("check")(monitoring.check_study)
app.command("status")(monitoring.show_status)
app.command("dispersion")(dispersion.list_modes)
app.command("show")(show.show_file)
app.command("init")(study_file.create_study)
app.command("schema")(study_file.print_schema)
app.command("up")(up.start_service)
app.command("demo")(run.run_demo)
app.add_typer(run.app, name="run")
app.add_typer(store.app, name="store")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"wavelocus {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows, redirected output has a legacy code page, which lacks many characters of messages and case ids.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Imports dominate a short command, and their objects are never freed. Scanning them for garbage takes a sixth of
    # the run time, much of it at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # The matrices are too small for more BLAS threads, which would also round differently from a Dask worker's one.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if sys.argv[1:2] in (["locate"], ["check"], ["show"], ["dispersion"]):
        # xarray imports Dask, if it can, only for type checks. A None entry makes the import fail, which saves its
        # time. The registry removes these entries before it imports a user's plug-in.
        sys.modules.update(dask=None, distributed=None)  # type: ignore[call-overload]
    try:
        app(prog_name="wavelocus")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
