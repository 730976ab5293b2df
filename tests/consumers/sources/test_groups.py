import polars as pl
import pytest

from busyhour.consumers.inventory.groups import read_groups
from busyhour.stream.errors import InputError
from busyhour.stream.results.groups import build_grouping


def test_file_and_frame_give_same_groups(tmp_path):
    path = tmp_path / "groups.csv"
    path.write_text("Sites\n\nSeries ID;site;region;capacity\n7 ;A17;north;5\n\n8;B2;;6\n")
    frame = pl.DataFrame({"series_id": [7, 8], "site": ["A17", "B2"], "region": ["north", None]})
    expected = {"7": ("site=A17", "region=north"), "8": ("site=B2",)}
    assert read_groups(path) == read_groups(frame) == expected


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"series_id": ["a"]}, "one for each level"),
        ({"series_id": ["a"], "site": [" "]}, "no series to a group"),
        ({"series_id": ["a", "a"], "site": ["x", "y"]}, "the groups site=x and site=y"),
    ],
)
def test_invalid_groups_error_names_cause(columns, cause):
    with pytest.raises(InputError, match=cause):
        read_groups(pl.DataFrame(columns))


def test_groups_are_separate_for_each_measure():
    grouping = build_grouping(["a/dl", "a/ul", "b/dl"], ["dl", "ul"], {"a": ("site=1",)})
    assert dict(zip(grouping.names, grouping.matrix.toarray().tolist(), strict=True)) == {
        "all/dl": [1, 0, 1],
        "all/ul": [0, 1, 0],
        "site=1/dl": [1, 0, 0],
        "site=1/ul": [0, 1, 0],
    }


def test_column_of_notes_is_not_a_level():
    frame = pl.DataFrame({"cell": ["a"], "site": ["A"], "Remarks": ["checked"]})
    assert read_groups(frame) == {"a": ("site=A",)}
