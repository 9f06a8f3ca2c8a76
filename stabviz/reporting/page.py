"""`report`, and the page that it makes."""

import html
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

lazy import jinja2

from stabviz import inputs
from stabviz.charts.page import render_chart_html, render_page_assets
from stabviz.methods.common.settings import Names
from stabviz.reporting import methods_section
from stabviz.reporting.agreement import AgreementResult, agreement
from stabviz.reporting.cautions import build_cautions, describe_omissions
from stabviz.reporting.consistency import check_same_data, list_designs
from stabviz.reporting.findings import build_findings, describe_data
from stabviz.reporting.running import run_analyses
from stabviz.reporting.sections import build_agreement_figure, build_sections
from stabviz.resampling import Seed
from stabviz.results.base import Result
from stabviz.results.disclosure import create_redactor
from stabviz.results.summary import Printable, Summary
from stabviz.utils.files import write_atomically
from stabviz.utils.formatting import format_names
from stabviz.utils.process_state import preserve_warning_filters


@preserve_warning_filters
def report(
    model: Any,
    data: Any = None,
    y: Any = None,
    *,
    family: Any = None,
    title: str | None = None,
    force_in: Names = (),
    clusters: Any = None,
    rng: Seed = None,
    n_jobs: int | None = -1,
    progress: bool | None = None,
) -> Report:
    """Run the analyses that suit a model, and gather them on one page that needs no server or network.

    It runs `vis`, `bootstrap_lasso`, `bma` and `adaptive_fence`. For a large model it takes fewer resamples
    or an approximate search, or leaves an analysis out, and the page says so. The page holds no rows of the
    data.

    Parameters
    ----------
    model, data, y, family
        As in `vis`. Or, for settings of your own, `model` is a list of ready results from the same data:
        those of the four analyses, `fence`, `importance` and `compare`.
    title
        The heading of the page.
    force_in, clusters, rng, n_jobs, progress
        As in `vis`. Every analysis gets the same seed.

    Returns
    -------
    Report

    Examples
    --------
    >>> import stabviz
    >>> page = stabviz.report("progression ~ .", stabviz.datasets.diabetes(), rng=1)
    >>> sorted(page.agreement.supported("all"))  # doctest: +ELLIPSIS
    ['bmi', 'bp', 'ltg'...]
    >>> page.save("stability.html")  # doctest: +SKIP
    """
    if isinstance(data, Result) or isinstance(y, Result) or isinstance(model, AgreementResult):
        raise TypeError("Give report the analyses' own results as one list, as in report([first, second]).")
    results = [model] if isinstance(model, Result) else model
    left_out: dict[str, str] = {}
    if isinstance(results, list | tuple):
        forced = None if isinstance(force_in, tuple) and not force_in else force_in
        _check_ready_results(
            results, data=data, y=y, family=family, force_in=forced, clusters=clusters, rng=rng
        )
    else:
        with inputs.open_design(model, data, y, family=family, clusters=clusters) as design:
            results, left_out = run_analyses(design, force_in, rng, n_jobs, progress)
    with_verdicts = [result for result in results if result.has_verdicts]
    if title is None:
        title = f"Which variables belong in the model of {results[0].data_identity.response}?"
    return Report(str(title), tuple(results), agreement(with_verdicts) if with_verdicts else None, left_out)


def _check_ready_results(results: Sequence[Result], **keywords: object) -> None:
    """Check that `results` are results of the same data, and that all `keywords` are None."""
    invalid_types = [f"a {type(result).__name__}" for result in results if not isinstance(result, Result)]
    if invalid_types or not results:
        raise TypeError(
            "A list given to report must hold results of vis, bootstrap_lasso, bma, adaptive_fence, fence, "
            f"importance or compare; got {invalid_types[0] if invalid_types else 'an empty list'}."
        )
    if given_names := [name for name, value in keywords.items() if value is not None]:
        raise ValueError(
            f"{format_names(given_names)} cannot be given with ready results, which have already run. Give "
            "settings to the analyses themselves."
        )
    check_same_data(results)


@dataclass(frozen=True, eq=False, repr=False)
class Report(Printable):
    """Analyses of one model, as a page. `stabviz.report` makes it; printed, it gives the findings.

    Attributes
    ----------
    title, results
        The heading, and the result of each analysis in the order of the page.
    agreement
        The `stabviz.agreement` of the results; None if there are only those of `compare`.
    left_out
        Why each analysis that was not run was left out, by its name. The page omits the text of an error.
    """

    title: str
    results: tuple[Result, ...]
    agreement: AgreementResult | None
    left_out: Mapping[str, str]

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the page to one HTML file, and return its full path.

        The suffix of `path` must be ``.html`` or ``.htm``, in any letter case, or absent.
        A file already there is replaced atomically.
        """
        target = Path(path).expanduser().resolve()
        if target.is_dir():
            raise IsADirectoryError(
                f"{target} is a directory. Name a file, such as {target / 'stability.html'}."
            )
        if not target.parent.is_dir():
            raise FileNotFoundError(f"Cannot save {target.name}: there is no directory {target.parent}.")
        if "." in target.name and target.suffix.lower() not in (".html", ".htm"):
            raise ValueError(
                f"A report is an HTML page, and cannot be saved as {target.name!r}. Save it as .html and "
                "print that, or save one chart, as in report.agreement.plot().save('chart.pdf')."
            )
        write_atomically(target, self.to_html().encode())
        return target

    def to_html(self) -> str:
        """Return the whole page as text."""
        return self._render_page(in_iframe=False)

    def _render_page(self, in_iframe: bool) -> str:
        source = resources.files("stabviz.reporting").joinpath("page.html.jinja").read_text(encoding="utf-8")
        cautions = [message for result in self.results for message in result.get_cautions()]
        designs = set(list_designs(self.results))
        redact_text = create_redactor([*cautions, *self.left_out.values()], designs)

        def finalize_value(value: object) -> str:
            """Redact each text that the template prints. Markup is a chart, or text already redacted."""
            return value if isinstance(value, jinja2.runtime.Markup) else redact_text(str(value))

        template = jinja2.Template(
            source,
            finalize=finalize_value,
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        return template.render(
            report=self,
            in_iframe=in_iframe,
            description=describe_data(self.results),
            findings=build_findings(self.results, self.agreement),
            cautions=build_cautions(self.results, self.agreement),
            omissions=describe_omissions(self.left_out),
            agreement_figure=self.agreement and build_agreement_figure(self.agreement),
            sections=build_sections(self.results),
            settings=methods_section.build_settings_table(self.results),
            methods_paragraph=methods_section.build_methods_paragraph(self.results),
            references=methods_section.list_references(self.results),
            versions=methods_section.format_versions(),
            javascript=render_page_assets(),
            render_chart=render_chart_html,
        )

    def build_summary(self) -> Summary:
        findings = build_findings(self.results, self.agreement)
        sentences = [f"{finding.claim} {finding.detail}" for finding in findings]
        notes = [
            *describe_omissions(self.left_out),
            *build_cautions(self.results, self.agreement),
            "Write the page with .save('stability.html').",
        ]
        return Summary(self.title, describe_data(self.results), sentences, notes=notes)

    def _repr_html_(self) -> str:
        # The sandbox keeps the page's styles and scripts apart from the notebook's.
        return (
            f'<iframe title="{html.escape(self.title)}" sandbox="allow-scripts" '
            f'style="width: 100%; height: 800px; border: 1px solid #ddd; resize: vertical" '
            f'srcdoc="{html.escape(self._render_page(in_iframe=True))}"></iframe>'
        )
