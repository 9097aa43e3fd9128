"""``wavelocus store``"""

from __future__ import annotations

from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.filesize import decimal as format_size

from wavelocus.cli.options import JsonOption, StoreOption
from wavelocus.cli.output import exit_on_io_error, log_message, print_json, print_table

if TYPE_CHECKING:
    from wavelocus.storage.store import Record, Store

app = typer.Typer(help="Inspect and maintain the store.", no_args_is_help=True)

KeyArgument = Annotated[str, typer.Argument(metavar="KEY", help="A block's or a stage's key, or a prefix of it.")]


@app.command("ls")
@exit_on_io_error()
def list_blocks(
    stage: Annotated[str | None, typer.Argument(help="List only this stage, such as model.")] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the blocks, oldest first."""
    opened = _open_store(store)
    records = opened.list_records(stage)
    if as_json:
        print_json({"store": opened.url, "blocks": list(map(_serialize_record, records))})
        return
    print_table(["Key", "Created", "Labels", "Cases", "Size"], list(map(_format_record, records)), text_columns=3)
    print(f"\n{len(records)} blocks, {format_size(sum(record.size_bytes for record in records))}")


@app.command("show")
@exit_on_io_error()
def show_lineage(key: KeyArgument, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Show a block's provenance and all its ancestors."""
    import yaml

    from wavelocus.storage import maintenance

    opened = _open_store(store)
    key = maintenance.resolve_key(opened, key)
    members = opened.list_members(key)
    lineage = maintenance.trace_lineage(opened, members)
    documents = [
        _serialize_record(record)
        | {"path": opened.get_path(name), "function": record.function, "settings": record.settings}
        if record
        else {"key": name, "gone": True}
        for name, record in lineage.items()
    ]
    if as_json:
        print_json({"key": key, "blocks": members, "lineage": documents})
        return
    print(yaml.safe_dump(documents[0], sort_keys=False, default_flow_style=None, width=120))
    rows = [
        [*_format_record(record)[:3], ", ".join(record.inputs[:3]) + " …" * (len(record.inputs) > 3)]
        if record
        else [name, "missing", "", ""]
        for name, record in lineage.items()
    ]
    print_table(["Lineage", "Created", "Labels", "Inputs"], rows, text_columns=4)


@app.command("export")
@exit_on_io_error()
def export_blocks(
    key: KeyArgument,
    target: Annotated[Path, typer.Argument(metavar="FILE", help="A new .nc file or .zarr directory.")],
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a block, or a whole stage, as one NetCDF file or zarr directory."""
    from wavelocus.storage import maintenance

    opened = _open_store(store)
    key = maintenance.resolve_key(opened, key)
    maintenance.export_blocks(opened, key, target)
    if as_json:
        print_json({"key": key, "file": str(target)})
    else:
        log_message(f"Wrote {target}")


@app.command("verify")
@exit_on_io_error()
def verify_checksums(store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Check every file against its checksum. Exit with status 1 if a block is corrupt."""
    from wavelocus.storage import maintenance

    opened = _open_store(store)
    block_count, errors = len(opened.list_records()), maintenance.verify_store(opened)
    if as_json:
        print_json({"checked": block_count, "damaged": errors})
    elif errors:
        print_table(["Block", "Error"], list(errors.items()), text_columns=2)
        print(f"\n{len(errors)} of {block_count} blocks are corrupt. The next run that needs one recomputes it.")
    else:
        print(f"All {block_count} blocks match their checksums.")
    if errors:
        raise typer.Exit(1)


@app.command("prune")
@exit_on_io_error()
def prune_blocks(
    yes: Annotated[bool, typer.Option("--yes", help="Remove the listed blocks.")] = False,
    older_than: Annotated[float, typer.Option(metavar="DAYS", min=0, max=36500, help="Keep newer blocks.")] = 0,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the blocks that can be recomputed. Models, recordings, growing sets and histories are never removed."""
    from wavelocus.storage import maintenance

    opened = _open_store(store)
    removals = maintenance.list_removals(opened, timedelta(days=older_than))
    if yes:
        removals = maintenance.prune_store(opened, removals)
    if as_json:
        print_json({"removed": yes, "blocks": [vars(removal) for removal in removals]})
        return
    rows = [[removal.key, removal.reason, format_size(removal.size_bytes)] for removal in removals]
    print_table(["Key", "Reason", "Size"], rows, text_columns=2)
    total = format_size(sum(removal.size_bytes for removal in removals))
    print(f"\nRemoved {total}." if yes else f"\nNothing was removed. Add --yes to free {total}.")


def _open_store(location: str | None) -> Store:
    from wavelocus.storage.maintenance import open_existing_store
    from wavelocus.storage.store import resolve_store_location

    return open_existing_store(resolve_store_location(location))


def _serialize_record(record: Record) -> dict[str, Any]:
    document = record.model_dump(mode="json", include={"key", "stage", "created", "labels", "inputs", "cases", "keep"})
    return document | {"size_bytes": record.size_bytes}


def _format_record(record: Record) -> list[str]:
    labels = " ".join(f"{name}={value}" for name, value in record.labels.items())
    created = f"{record.created.astimezone():%Y-%m-%d %H:%M}"
    return [record.key, created, labels, str(record.cases or ""), format_size(record.size_bytes)]
