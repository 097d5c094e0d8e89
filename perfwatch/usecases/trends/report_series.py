"""The pages of one series: its trends, its layers, and some comparisons and engines."""

from itertools import chain, zip_longest

from msgspec.structs import replace

from perfwatch.engine.derive import derive
from perfwatch.gate.rules.suspects import suspects
from perfwatch.gate.verdict import Judgement, Result
from perfwatch.runs.run import digest
from perfwatch.runs.stored import RunSummary
from perfwatch.usecases.trends.layer_history import load_layer_history
from perfwatch.usecases.trends.report_folder import (
    CHART_LIBRARY,
    COMPARISONS,
    ENGINES,
    INDEX,
    LAYERS,
    SERIES,
    ReportFolder,
)
from perfwatch.usecases.trends.trend import compare_over_drift, failed_on_outputs, judge_point
from perfwatch.usecases.workspace import Workspace
from perfwatch.views.graph import engine_svg
from perfwatch.views.html.comparison import drift_page, linked_comparison_page
from perfwatch.views.html.engine import EngineSubject, engine_page
from perfwatch.views.html.layers import layers_page
from perfwatch.views.html.page import Crumb, PageLinks
from perfwatch.views.html.series import series_page
from perfwatch.views.trend.lines import Line
from perfwatch.views.trend.standing import SeriesStatus

# A bound on the pages keeps a report's time and size flat.
# Each is the number for the whole report, and then the least and the most for one series.
_COMPARISONS = (200, 3, 40)
_ENGINES = (40, 1, 10)


class SeriesPages:
    def __init__(
        self,
        workspace: Workspace,
        folder: ReportFolder,
        line: Line,
        series_count: int,
        commit_url: str | None,
    ) -> None:
        self._workspace, self._folder = workspace, folder
        self._line, self._commit_url, self._series_count = line, commit_url, series_count
        self._compared, self._engine_runs = _plan_pages(workspace, line, series_count)
        key, points = digest(line.series)[:12], line.timeline.points
        self._page = f"{SERIES}/{key}.html"
        is_profiled = any(point.run.totals.layer_sum_ms for point in points)
        self._layers = f"{LAYERS}/{key}.html" if is_profiled else None
        self._engines = {run.run_id: f"{ENGINES}/{run.run_id[:12]}.html" for run in self._engine_runs}
        self._comparisons = {
            points[at].run.run_id: f"{COMPARISONS}/{key}-{points[at].sha[:12]}.html" for at in self._compared
        }
        self._drift = f"{COMPARISONS}/{key}-drift.html" if line.timeline.replay.drift else None
        self._links = self.links_from("../")

    def links_from(self, root: str) -> PageLinks:
        """`root` leads from a page's folder to the report's."""
        return PageLinks(
            trail=[Crumb("Overview", root + INDEX), Crumb(str(self._line.label), root + self._page)],
            commit_url=self._commit_url,
            engines={run_id: root + page for run_id, page in self._engines.items()},
            comparisons={run_id: root + page for run_id, page in self._comparisons.items()},
            layers=self._layers and root + self._layers,
            drift=self._drift and root + self._drift,
        )

    def write(self) -> SeriesStatus:
        line, links, library = self._line, self._links, f"../{CHART_LIBRARY}"
        results = [self._write_comparison(position) for position in self._compared]
        verdicts = {run_id: result.verdict for run_id, result in zip(self._comparisons, results, strict=True)}
        standing = SeriesStatus(line, results[0] if results else None)
        linked = {*self._engines, *(run_id for result in results for run_id in _runs_of(result))}
        if self._drift and (drift := standing.drift_span):
            comparison = compare_over_drift(self._workspace, line.timeline, drift.check, drift.start)
            self._folder.write(self._drift, drift_page(comparison, drift, links).encode())
            linked.update(_runs_of(comparison.result))
        self._write_engines()
        if self._layers:
            layers = load_layer_history(self._workspace, line, linked, self._series_count)
            self._folder.write(self._layers, layers_page(line, layers, verdicts, links, library).encode())
        page = series_page(standing, verdicts, links._replace(trail=links.trail[:1]), library)
        self._folder.write(self._page, page.encode())
        return standing

    def _write_comparison(self, position: int) -> Result:
        timeline = self._line.timeline
        point, comparison = timeline.points[position], judge_point(self._workspace, timeline, position)
        page = linked_comparison_page(Judgement.of([comparison]), self._links, point.commit)
        self._folder.write(self._comparisons[point.run.run_id], page.encode())
        return comparison.result

    def _write_engines(self) -> None:
        series, draws = self._line.series, True
        for summary in self._engine_runs:
            with self._workspace.history() as history:
                run = history.load(summary.run_id)
            run, engine = replace(run, model=series.model, gpu=series.gpu), derive(run.measurement)
            graph = engine_svg(engine) if draws else None
            # A series' engines are alike, so after one that Graphviz gave up on, none is waited for.
            if graph is None and engine.layers:
                draws = False
            subject = EngineSubject(str(run.label), run.commit, summary.run_id)
            page = engine_page(subject, engine, graph, self._links)
            self._folder.write(self._engines[summary.run_id], page.encode())


def _runs_of(result: Result) -> list[str]:
    return [side.run_ids[0] for side in (result.base, result.head) if side]


def _plan_pages(workspace: Workspace, line: Line, series_count: int) -> tuple[list[int], list[RunSummary]]:
    """The positions of the points to compare, and the runs whose engines to show, the most telling first.

    That is the latest commit, the open regressions, failures on outputs, then other steps and recent
    commits, alternately.
    """
    most_compared, most_engines = (
        min(max(whole // series_count, least), most) for whole, least, most in (_COMPARISONS, _ENGINES)
    )
    points, newest = line.timeline.points, line.shifts[::-1]
    if not points:
        return [], list(line.timeline.others[::-1][:most_engines])
    lasting = [shift.mark.point for shift in newest if shift.state == "open"]
    doubtful = suspects(line.timeline.replay)[:most_compared]
    failed = [at for at in doubtful if failed_on_outputs(judge_point(workspace, line.timeline, at).result)]
    steps = [shift.mark.point for shift in sorted(newest, key=lambda shift: shift.state != "accepted")]
    alternating = chain.from_iterable(zip_longest(steps[:most_compared], points[::-1][:most_compared]))
    # `compare` judges a commit by its last point.
    last_at = {point.sha: index for index, point in enumerate(points)}
    ranked = points[-1], *lasting, *(points[at] for at in failed), *alternating
    wanted = dict.fromkeys(last_at[point.sha] for point in ranked if point)
    # The first point has nothing to be compared with, which is worth a page only while it is the latest.
    compared = [index for index in wanted if index or len(points) == 1 or index in failed][:most_compared]
    sides = dict.fromkeys(side for index in compared for side in (index, index - 1) if side >= 0)
    return compared, [points[index].run for index in sides][:most_engines]
