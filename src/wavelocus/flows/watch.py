"""``wavelocus run watch``"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from wavelocus.configs.base import normalize_keys
from wavelocus.configs.monitoring import AlarmRules
from wavelocus.flows.parameters import MethodReference
from wavelocus.methods.learner import normalize_reference
from wavelocus.monitoring.status import MonitorStatus
from wavelocus.readers.case_index import NoRecordingsError
from wavelocus.readers.study import Study, load_study
from wavelocus.readers.study_file import read_yaml
from wavelocus.storage.leases import lock_key
from wavelocus.storage.method_config import configure_method
from wavelocus.storage.monitors import edit_monitor, get_monitor_key, is_monitor_of, list_monitors
from wavelocus.storage.store import CorruptBlockError
from wavelocus.tasks.history import list_baseline_contents, open_monitor, read_entries
from wavelocus.tasks.notifications import Destination, announce_alarms
from wavelocus.tasks.pipeline import Pipeline
from wavelocus.tasks.reports import show_history, write_history_report
from wavelocus.tasks.watch import HistoryUpdate, HistoryUpdater


def watch(
    pipeline: Pipeline,
    study: Path,
    method: MethodReference = "auto",
    options: dict[str, Any] | None = None,
    settle_s: float = 30,
    out: Path | None = None,
    confirm: str = "2 of 3",
    growth_pct: float = 25,
    silence: str | None = None,
    pool: int = 8,
) -> dict[str, Any]:
    """Inspect a study's new recordings, update its history and tracks, and raise alarms.

    Parameters
    ----------
    study : Path
        The study file.
    method : str or Method, default "auto"
        A name, ``MODULE:NAME`` or the object, which counts as its name. Each reference has its own history.
    options : dict, optional
        The method's options. They override the study's.
    settle_s : float, default 30
        Files that changed less than this many seconds ago are left for a later run.
    out : Path, optional
        The directory for the report on the history.
    confirm : str, default "2 of 3"
        An alarm needs its condition in N of M consecutive recordings.
    growth_pct : float, default 25
        The growth of a defect since its last alarm that raises the next.
    silence : str, optional
        The time without a new recording that raises an alarm, such as "6 h". By default twice the longest recent gap.
    pool : int, default 8
        The most recordings that are averaged to find a smaller defect. With 1, none are.

    Returns
    -------
    dict
        The ``method``, the findings of the ``cases`` that were judged, the ids that are ``waiting`` to be written, the
        whole ``history``, the ``tracks``, the new ``alarms``, the ``state``, and with ``out`` the ``report``.
    """
    rules = AlarmRules.parse(
        {"confirm": confirm, "growth_pct": growth_pct, "silence": silence, "pool": pool}, origin="watch"
    )
    Destination.from_environment()
    store, reference = pipeline.store, normalize_reference(method if isinstance(method, str) else method.name)
    with _record_failure(pipeline, Path(study), reference, out):
        loaded = _load_watched_study(pipeline, study)
        config = loaded and configure_method(loaded, method, options, None, store)
        monitor = open_monitor(store, Path(study), reference, loaded)
        with lock_key(store, get_monitor_key(monitor.labels)):
            if loaded and config:
                update = HistoryUpdater(pipeline, loaded, config).update_history(monitor, settle_s, rules.pool)
            else:
                update = HistoryUpdate(read_entries(store, monitor), [], [])
            if pipeline.is_dry_run:
                return {}
            with edit_monitor(store, monitor) as monitor:
                if loaded and config:
                    monitor.method, monitor.setup = config.method.name, loaded.setup
                    monitor.report, monitor.baseline_contents = dict(loaded.report), list_baseline_contents(loaded)
                monitor.rules = rules
                status = MonitorStatus(monitor, update.entries, monitor.record_success(update.entries))
    if update.waiting:
        pipeline.log_message(f"Waiting for these cases to be written in full: {', '.join(update.waiting[:20])}")
    alarms = announce_alarms(store, monitor, pipeline.log_message, pipeline.emit_alarms)
    if update.findings and pipeline.has_ui:
        show_history(pipeline, status)
    result = {
        "method": monitor.method or reference,
        "cases": [finding.to_json() for finding in update.findings],
        "waiting": update.waiting,
        "history": [entry.to_json() for entry in update.entries],
        "tracks": [track.to_json() for track in status.tracks],
        "alarms": [alarm.to_json() for alarm in alarms],
        "state": status.state,
    }
    return result | ({"report": write_history_report(status, out)} if out else {})


def _load_watched_study(pipeline: Pipeline, path: Path) -> Study | None:
    """None if it has neither a baseline nor, at present, a recording."""
    try:
        return load_study(path, lazy=True).require_recordings()
    except NoRecordingsError as error:
        pipeline.log_message(f"There is no recording to inspect. {error}")
        has_baseline = "baseline" in normalize_keys(read_yaml(Path(path)))
        return load_study(path, baseline_only=True) if has_baseline else None


@contextmanager
def _record_failure(pipeline: Pipeline, study: Path, reference: str, out: Path | None) -> Iterator[None]:
    try:
        yield
    except CorruptBlockError:  # The flow starts again.
        raise
    except Exception as error:
        with suppress(Exception):  # The store may be the cause, and the run's own error is the one to report.
            for monitor in list_monitors(pipeline.store):
                if is_monitor_of(monitor, study, reference):
                    with edit_monitor(pipeline.store, monitor) as monitor:
                        monitor.record_failure(str(error) or type(error).__name__)
                    announce_alarms(pipeline.store, monitor, pipeline.log_message, pipeline.emit_alarms)
                    if out:
                        write_history_report(
                            MonitorStatus.from_history(monitor, read_entries(pipeline.store, monitor)), out
                        )
        raise
