"""What the plan's summary and report say."""

import html
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tests.busyhour.analysis.test_plan import (
    ID,
    VALUE,
    generate_daily_traffic,
    read_ranking,
    run_plan,
    write_inventory,
)


def read_sections():
    """Return the report's text and table rows, by section title."""
    sections = {}
    page = Path("out.html").read_text().rpartition("<h1>")[2]
    for title, body in re.findall("<section><h2>(.*?)</h2>(.*?)</section>", page):
        rows = [re.findall("<td[^>]*>(.*?)</td>", row) for row in re.findall("<tr>.*?</tr>", body)]
        sections[title] = html.unescape(body), [row for row in rows if row]
    return sections


def test_each_quarter_lists_all_its_cells_with_needed_capacity(capsys):
    names = [f"cell-{number:03}" for number in range(150)]
    capacities = write_inventory(series_id=names, capacity=np.linspace(110, 260, len(names)))
    rows = generate_daily_traffic(110, **dict.fromkeys(names, 1.6))
    plan = run_plan(rows, "--capacity-file", capacities, "--threshold", 80)
    ranking, sections = pl.read_csv("out.ranking.csv", try_parse_dates=True), read_sections()

    # The median grows steadily, so it stays past the limit soon after its first week above it.
    crossings = plan.join(ranking, "series_id").filter(
        pl.col("forecast") > 0.8 * pl.col("capacity")
    )
    expected = dict(crossings.group_by(ID).agg(pl.col("week").min()).rows())
    overloaded = ranking.drop_nulls("overload_week")
    assert expected.keys() == {*overloaded["series_id"]}
    high_week_count = ranking["week_50"].count() - len(expected)
    assert high_week_count > 0
    printed = capsys.readouterr().out
    assert f"{len(expected)} of 150 series will stay past 80% of capacity" in printed
    assert f"without staying past it: {high_week_count}." in printed

    reported = {}
    for title, (_, table) in sections.items():
        if title.endswith("to expand"):
            reported |= {row[0]: (title[:7], float(row[-1].split()[0])) for row in table}
    assert reported.keys() == expected.keys()
    for row in overloaded.iter_rows(named=True):
        week, (quarter, needed) = row["overload_week"], reported[row["series_id"]]
        assert 0 <= (week - expected[row["series_id"]]).days <= 28
        assert quarter == row["quarter"] == f"{week.year} Q{(week.month + 2) // 3}"
        assert needed == pytest.approx(row["must_carry"] / 0.8, abs=0.51)
    assert [row[0] for row in sections["Summary"][1]] == [
        *("2025 Q1 (part: 8 weeks)", "2025 Q2", "2025 Q3", "2025 Q4", "2026 Q1 (part: 5 weeks)")
    ]


def test_group_capacities_alone_are_summarized(capsys):
    pl.DataFrame({"series_id": [*"abc"], "site": [*"XXY"]}).write_csv("sites.csv")
    capacities = write_inventory(series_id=["site=X", "site=Y"], capacity=[150, 500])
    rows = generate_daily_traffic(20, a=1, b=1, c=1)
    run_plan(rows, "--groups", "sites.csv", "--capacity-file", capacities)
    printed = capsys.readouterr().out
    assert "1 of 2 groups will stay past capacity" in printed
    assert "site=X" in printed
    assert "no capacity" not in printed
    assert read_ranking()["site=X"]["quarter"] == "2023 Q2"
    [(_, table)] = (body for title, body in read_sections().items() if "to expand" in title)
    assert [row[0] for row in table] == ["site=X"]


def test_backtest_section_gives_range_bias_and_overload_outcomes():
    """Flat traffic doubles after every origin but the last, which no plan can foresee."""
    rows = generate_daily_traffic(19, a=1, b=1)
    is_late = pl.int_range(pl.len()).over(ID) >= 15 * 7
    capacities = write_inventory(series_id=["a", "b"], capacity=[150, 500])
    run_plan(rows.with_columns(VALUE * (1 + is_late)), "--capacity-file", capacities)
    text, _ = read_sections()["How well this method did here"]
    assert "Tested 1 to 11 weeks ahead" in text
    assert "Weeks 12 to 52 are untested" in text
    assert re.search(r"they were [\d.]+% too low", text)
    assert "made 0 run-out calls" in text
    assert "Ran out with no call: 4." in text


def test_backtest_section_counts_overloads_that_came_true():
    rows = generate_daily_traffic(156, **dict.fromkeys("abc", 2))
    capacities = write_inventory(series_id=["a"], capacity=[65])
    run_plan(rows, "--capacity-file", capacities)
    text, _ = read_sections()["How well this method did here"]
    assert re.search(r"Came true: 2, typically .*Did not: 0\. Ran out with no call: 0\.", text)
