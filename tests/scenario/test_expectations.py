import pytest

from swarm.scenario.expectations import parse_expectations

SUMMARY = {"status": "finished", "accuracy": 0.5, "attack_success": None, "round_seconds": {"p90": 2.0}}
ACCURACIES_BY_CASE = {("plain", False): [0.8], ("plain", True): [0.8, 0.6], (None, True): [0.5, 0.3]}


def find_failure(key, raw_value):
    def get_summaries(case, all_seeds):
        return [{"accuracy": value} for value in ACCURACIES_BY_CASE[case, all_seeds]]

    return parse_expectations({key: raw_value})[-1].find_failure(
        SUMMARY, lambda _: [0.1, 0.4, 0.5], get_summaries
    )


@pytest.mark.parametrize(
    ("key", "passing_value", "failing_value", "message"),
    [
        ("accuracy", 0.5, 0.4, "expected accuracy == 0.4, got 0.5"),
        ("accuracy", ">= 0.5", "> 0.5", "expected accuracy > 0.5, got 0.5"),
        ("accuracy", ["> 0", "<1"], ["> 0", "<.5"], "expected accuracy > 0 and < 0.5, got 0.5"),
        ("status", "!= stalled", "stalled", "expected status == stalled, got finished"),
        ("round_seconds.p90", "<= 2", "< 2", "expected round_seconds.p90 < 2, got 2.0"),
        ("accuracy[2..]", ">= 0.4", ">= 0.5", "expected accuracy[2..] >= 0.5, got 0.4 in round 2"),
        ("accuracy[..2]", "< 0.5", "< 0.4", "expected accuracy[..2] < 0.4, got 0.4 in round 2"),
        ("accuracy[3]", 0.5, 0.4, "expected accuracy[3] == 0.4, got 0.5 in round 3"),
        ("mean(accuracy)", ">= 0.4", "> 0.4", "expected mean(accuracy) > 0.4, got 0.4"),
        (
            "accuracy",
            "> 0.5 * case(plain)",
            "> case(plain)",
            "expected accuracy > 0.8 (from case plain), got 0.5",
        ),
        ("mean(accuracy)", "> case(plain) - 0.31", "> case(plain)", "> 0.7 (from case plain), got 0.4"),
    ],
)
def test_find_failure_unmet_condition_reports_expected_and_actual(key, passing_value, failing_value, message):
    assert find_failure(key, passing_value) is None
    assert find_failure(key, failing_value).endswith(message)


def test_find_failure_null_value_fails_every_comparison():
    assert find_failure("attack_success", "!= 1") == "expected attack_success != 1, got null"
    assert find_failure("accuracy[3..4]", "> 0").endswith("got null in round 4")


def test_parse_expectations_without_status_adds_implicit_finished():
    assert [expectation.raw_value for expectation in parse_expectations({"forks": 0})] == ["finished", 0]
    assert [expectation.raw_value for expectation in parse_expectations({"status": "stalled"})] == ["stalled"]
