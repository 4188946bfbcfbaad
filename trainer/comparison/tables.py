"""Builds the table of group results: unrounded for CSV, and formatted for the terminal, Markdown and LaTeX."""

from collections.abc import Sequence

from lipreading.storage.arguments import parse_output_file
from lipreading.storage.location import Location
from lipreading.utils.tabular import save_csv
from trainer.comparison.markup import format_latex_table, format_markdown_table
from trainer.comparison.results import GroupResult

TEXT_COLUMN_COUNT = 3
_MARKUP_FORMATTERS = {".md": format_markdown_table, ".tex": format_latex_table}
_CSV_COLUMNS = (
    *("evaluation", "measure", "group", "runs", "folds", "mean", "sd"),
    *("against", "difference", "low", "high", "p", "p_holm", "p_t", "p_permutation"),
    *("clips", "clips_left_out", "unit", "units", "covers_seeds"),
)


def parse_table_path(path: str) -> Location:
    return parse_output_file(path, "--table", (".csv", *_MARKUP_FORMATTERS))


def write_results_table(results: Sequence[GroupResult], file: Location) -> None:
    """Write `results` to `file`, in the format that its suffix selects."""
    with file.write_atomically() as temp_path:
        format_table = _MARKUP_FORMATTERS.get(temp_path.suffix.lower())
        if format_table:
            temp_path.write_text(format_table(*format_results(results), TEXT_COLUMN_COUNT), "utf-8")
        else:
            save_csv(temp_path, _CSV_COLUMNS, map(_build_csv_row, results))


def _build_csv_row(result: GroupResult) -> list[object]:
    values = result.to_json()
    if result.paired_test:
        low, high = result.paired_test.interval
        values |= result.paired_test.to_json() | {"low": low, "high": high}
    return [values.get(column) for column in _CSV_COLUMNS]


def format_results(results: Sequence[GroupResult]) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rounded rows of `results`, without redundant columns."""
    rows = [_format_cells(result) for result in results]
    tests = [result.paired_test for result in results if result.paired_test]
    redundant_columns = set()
    if all(result.fold_count == 1 for result in results):
        redundant_columns.add("folds")
    if all(test.p_value == test.holm_p_value for test in tests):
        redundant_columns.add("p (Holm)")
    columns = dict.fromkeys(column for row in rows for column in row)
    header = [column for column in columns if column not in redundant_columns]
    return header, [[row.get(column, "") for column in header] for row in rows]


def _format_cells(result: GroupResult) -> dict[str, str]:
    deviation = "" if result.standard_deviation is None else f" ± {100 * result.standard_deviation:.1f}"
    cells = {
        "evaluation": result.evaluation_title,
        "measure": result.metric.display_name,
        "group": result.group_name,
        "runs": str(result.run_count),
        "folds": str(result.fold_count),
        "mean ± sd, %": f"{100 * result.mean:.1f}{deviation}",
    }
    test = result.paired_test
    if test:
        seeds = ", seeds" if test.includes_seed_variance else ""
        cells |= {
            "difference": _format_percentage_points(test.difference),
            "95% interval": " to ".join(map(_format_percentage_points, test.interval)),
            "p": _format_p_value(test.p_value),
            "p (Holm)": _format_p_value(test.holm_p_value),
            "over": f"{test.cluster_count:,} {test.cluster_type}s{seeds}",
        }
    return cells


def _format_percentage_points(fraction: float) -> str:
    return f"{100 * fraction:+z.1f}".replace("-", "\N{MINUS SIGN}")


def _format_p_value(p_value: float) -> str:
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"
