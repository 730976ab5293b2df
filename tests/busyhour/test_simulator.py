import numpy as np

from busyhour.simulator import (
    DEAD_CELL_HOURS,
    FAULT_PERIOD_HOURS,
    HOLIDAY_OFFSET_DAYS,
    OUTAGE_HOURS,
    CellKind,
    Network,
)


def test_traffic_is_independent_of_generation_order():
    expected = Network(20).generate_traffic(0, 200)
    other = Network(20)
    assert all((other.generate_traffic(hour) == expected[hour]).all() for hour in (150, 3, 199, 60))


def test_business_cells_peak_in_daytime_and_drop_on_days_off():
    network = Network(50)
    days = network.generate_traffic(0, 24 * 21).reshape(21, 24, 50)
    offices = days[..., network.kind == CellKind.BUSINESS].sum(axis=2)
    homes = days[..., network.kind == CellKind.RESIDENTIAL].sum(axis=2)
    assert 9 <= offices[0].argmax() <= 16 < homes[0].argmax()
    assert (
        max(offices[5].sum(), offices[HOLIDAY_OFFSET_DAYS].sum())
        < offices[HOLIDAY_OFFSET_DAYS - 1].sum() / 2
    )


def test_recurring_faults_add_outages_and_silent_cells():
    for recurring_faults in (False, True):
        network = Network(100, recurring_faults=recurring_faults)
        is_zero = (
            network.generate_traffic(network.outage_hour, FAULT_PERIOD_HOURS + OUTAGE_HOURS) == 0
        )
        assert is_zero[:OUTAGE_HOURS, network.outage_cells].all()
        outage_hours = (1 + recurring_faults) * OUTAGE_HOURS * len(network.outage_cells)
        assert is_zero.sum() == outage_hours + recurring_faults * DEAD_CELL_HOURS
        reporting = network.generate_records(network.outage_hour).series
        assert np.setdiff1d(range(100), reporting).tolist() == [6] * recurring_faults


def test_each_outage_affects_all_cells_of_one_site():
    network = Network(50, recurring_faults=True)
    for cycle in -3, 0, 1, 4:
        (hour,) = network.generate_traffic(network.outage_hour + cycle * FAULT_PERIOD_HOURS)
        sites = [network.groups[network.names[cell]] for cell in np.flatnonzero(hour == 0)]
        assert sites == sites[:1] * 3
