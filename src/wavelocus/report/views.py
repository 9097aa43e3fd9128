"""The interface through which a report reaches a family's plots."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from wavelocus.configs.setup import Setup
from wavelocus.findings import Finding
from wavelocus.methods.result import Result
from wavelocus.report.page import Fragment, Plot


@dataclass(frozen=True)
class View:
    plot_case: Callable[[Result], Plot]
    """Plot the defect positions of a result that holds one case."""
    render_evidence: Callable[[Result], Iterable[Fragment]]
    """Render the signals and measurements behind that case's finding."""
    plot_overview: Callable[[Setup, Sequence[Finding]], Plot]
    """Plot the defect positions of all cases. Called only if at least one case is damaged."""
    load_experiment_plots: Callable[[], dict[str, Any]] = dict
    """Return the family's plot functions for ``run reproduce``, by the names that recipes use."""
