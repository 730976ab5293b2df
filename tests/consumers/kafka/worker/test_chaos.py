from tests.support.chaos import FAULTS, ChaosRun, count_differences


def test_output_after_each_fault_type_matches_reference_run(broker, client):
    result = ChaosRun(broker, client).run(FAULTS)
    assert result["forecasts"] > 5000
    assert result["dead_letters"] > 50
    assert result["incidents"] > 4
    assert count_differences(result) == 0, result
