from tests.support.cli import run_cli


def test_flag_that_takes_one_value_is_rejected_twice():
    stderr = run_cli("forecast", "a.csv", "--out", "b.csv", "--horizon", 3, "--horizon=4", exits=2)
    assert "--horizon is specified 2 times" in stderr


def test_flag_that_takes_several_may_repeat():
    stderr = run_cli("forecast", "a.csv", "--out", "b.csv", "--sheet", 1, "--sheet", 2, exits=2)
    assert "a.csv: No such file" in stderr
