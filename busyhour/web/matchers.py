"""Label matchers, with Prometheus's semantics."""

from os.path import commonprefix
from typing import Any

import numpy as np
import polars as pl
import re2
from numpy.typing import NDArray

from busyhour.stream.errors import InputError
from busyhour.web import prompb

_PREFIX_BYTES = 64


def match_values(matcher: Any, values: pl.Series) -> NDArray[np.bool_]:
    """Return whether each of the label `values` satisfies `matcher`, a LabelMatcher."""
    if matcher.type in (prompb.EQUAL, prompb.NOT_EQUAL):
        matched = (values == matcher.value).to_numpy()
    else:
        try:
            matched = _match_regex(matcher.value.encode(), values.cast(pl.Binary))
        except re2.error:
            raise InputError(f"cannot use the regular expression for {matcher.name}") from None
    return np.asarray(matched == (matcher.type in (prompb.EQUAL, prompb.MATCHES)))


def _match_regex(pattern: bytes, values: pl.Series) -> NDArray[np.bool_]:
    options = re2.Options()
    options.dot_nl, options.log_errors = True, False
    # Each value costs a microsecond, so those without the pattern's fixed start are skipped.
    bounds = re2.compile(pattern, options).possiblematchrange(_PREFIX_BYTES)
    prefix = commonprefix(bounds)  # noqa: RUF071 (these are not paths)
    matched = values.bin.starts_with(prefix).to_numpy().copy()
    patterns = re2.Set.FullMatchSet(options)  # three times as fast as `fullmatch`
    patterns.Add(pattern)
    patterns.Compile()
    matched[matched] = [bool(patterns.Match(value)) for value in values.filter(matched).to_list()]
    return matched
