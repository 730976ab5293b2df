import numpy as np

from busyhour.stream.regimes.names import build_regime_names


def make_typical_week(peak, weekend=1.0):
    days = np.ones((7, 24))
    days[:, peak] = 3
    days[5:] *= weekend
    return days


def test_regimes_with_same_shape_are_named_by_difference_from_largest():
    office, flat = make_typical_week(11, 0.3), np.ones((7, 24))
    regimes = {
        "night peak": (make_typical_week(3), [0, 0, 0, 0], 1),
        "daytime peak, quiet weekends, noisier": (office, [2, 0, 1, 0], 20),
        "daytime peak, quiet weekends": (office, [0, 0, 1, 0], 90),
        "daytime peak, quiet weekends, noisier and later": (office, [2, 0, 0, 0], 9),
        "daytime peak, quiet weekends, noisier (2)": (office, [3, 0, 0, 0], 2),
        "flat": (flat, [0, 1, 0, 0], 5),
        "flat, less at night": (flat, [0, 0, 0, 0], 0),
    }
    assert build_regime_names(*map(np.array, zip(*regimes.values(), strict=True))) == list(regimes)
