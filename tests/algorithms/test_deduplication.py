from collections import Counter

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from busyhour.algorithms.deduplication import deduplicate_rows


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 2)), min_size=1), st.randoms())
def test_deduplicate_rows_sums_weights_independently_of_order(rows, random):
    distinct, weights = deduplicate_rows(np.array(rows, float), np.ones(len(rows)))
    assert sorted(zip(map(tuple, distinct), weights, strict=True)) == sorted(Counter(rows).items())
    random.shuffle(rows)
    np.testing.assert_equal(
        deduplicate_rows(np.array(rows, float), np.ones(len(rows))), (distinct, weights)
    )
