import json
from dataclasses import replace
from itertools import product

import pytest
import torch

from swarm.defenses import BUILTINS, Context, Outcome, PreconditionError, defense
from swarm.defenses.pipeline import Step, StepError, compute_min_updates, run_pipeline

UPDATES = torch.tensor([[1.0], [2.0], [4.0], [90.0]])
CONTEXT = replace(
    Context.create_standalone(4, [1, 1, 2, 4], [9, 1, 2, 3]), senders=torch.tensor([3, 5, 6, 8])
)


def create_builtin_step(kind, **parameters):
    return Step.from_builtin(kind, BUILTINS[kind], parameters, False)


def create_custom_step(function):
    return Step.from_traits("custom", function, function, {}, False)


def run_steps(*steps, states=None):
    return run_pipeline(steps, UPDATES, CONTEXT, states or [{}] * len(steps))


OUTLIER_FILTER = create_custom_step(lambda updates, context: updates[:, 0] < 50)


def test_pipeline_without_steps_returns_weighted_mean():
    result = run_steps()
    assert (result.aggregate.item(), result.accepted, result.reports) == (371 / 8, [3, 5, 6, 8], [])


def test_pipeline_filter_drops_rows_and_their_weights():
    result = run_steps(OUTLIER_FILTER)
    assert (result.aggregate.item(), result.accepted) == (11 / 4, [3, 5, 6])


def test_pipeline_step_receives_kept_updates_and_reports_node_ids():
    result = run_steps(
        create_builtin_step("demac", gate=False),
        OUTLIER_FILTER,
        create_builtin_step("median", assumed_attackers=0),
    )
    assert (result.aggregate.item(), result.accepted) == (3, [5, 6])
    assert [report["senders"] for report in result.reports] == [[3, 5, 6, 8], [5, 6, 8], [5, 6]]
    assert [report["rejected"] for report in result.reports] == [[3], [8], None]


def test_pipeline_transform_output_is_cast_to_update_dtype():
    result = run_steps(
        create_custom_step(lambda updates, context: updates.double().clamp(max=3)),
        create_builtin_step("median"),
    )
    assert (result.aggregate.item(), result.aggregate.dtype) == (2.5, torch.float32)


def test_pipeline_all_rejected_returns_zero_and_keeps_later_states():
    later_state = {"kept": torch.ones(1)}
    result = run_steps(
        create_custom_step(lambda updates, context: updates[:, 0] < 0),
        create_builtin_step("krum"),
        states=[{}, later_state],
    )
    assert (result.aggregate.tolist(), result.accepted, result.states) == ([0], [], [{}, later_state])


def test_pipeline_repeated_step_has_separate_states():
    counter = create_custom_step(lambda updates, context: Outcome(state={"n": context.state["n"] + 1}))
    result = run_steps(counter, OUTLIER_FILTER, counter, states=[{"n": torch.tensor(n)} for n in (0, 10, 20)])
    assert [state["n"].item() for state in result.states] == [1, 10, 21]


def test_pipeline_tensor_diagnostics_become_json():
    step = create_custom_step(
        lambda updates, context: Outcome(diagnostics={"a": [updates.max()], "b": {"c": updates[0]}})
    )
    assert json.dumps(run_steps(step).reports[0]["diagnostics"]) == '{"a": [90.0], "b": {"c": [1.0]}}'


def test_pipeline_too_few_remaining_updates_raises():
    with pytest.raises(PreconditionError, match="median needs 3 updates and was left 2"):
        run_steps(
            create_custom_step(lambda updates, context: updates[:, 0] < 3), create_builtin_step("median")
        )


def test_pipeline_step_after_aggregator_raises():
    with pytest.raises(StepError, match="median aggregates, so it must be the last"):
        run_steps(create_builtin_step("median"), OUTLIER_FILTER)


@pytest.mark.parametrize(
    "returned",
    [
        None,
        UPDATES[:3],
        UPDATES.long(),
        UPDATES > 0,
        UPDATES.mean(),
        torch.tensor([2]),
        Outcome(keep=torch.ones(4)),
        Outcome(keep=[True] * 4),
    ],
)
def test_pipeline_invalid_return_value_error_names_step(returned):
    with pytest.raises(StepError, match="custom returned"):
        run_steps(create_custom_step(lambda updates, context: returned))


def test_step_from_traits_computes_min_updates_from_parameters():
    @defense(aggregates=True, needs=lambda index: index + 1)
    def select_update(updates, *, index):
        return updates[index]

    checked, unchecked = (
        Step.from_traits("custom", select_update, select_update, {"index": 4}, is_unchecked)
        for is_unchecked in (False, True)
    )
    assert (checked.aggregates, checked.min_updates, unchecked.min_updates) == (True, 5, 1)


@pytest.mark.parametrize("last_kind", ["fedavg", "median", "krum"])
def test_compute_min_updates_returns_smallest_feasible_count(last_kind):
    def satisfies_preconditions(steps, update_count):
        context = Context.create_standalone(update_count, scores=range(update_count))
        try:
            run_pipeline(steps, torch.eye(update_count), context, [{}] * len(steps))
        except PreconditionError:
            return False
        return True

    count_filters = [
        [{"assumed_attackers": f} for f in attacker_counts]
        for attacker_counts in [(), (2,), *product((0, 1, 3), repeat=2)]
    ]
    rate_filters = [[{"prune_rate": rate}] for rate in (0.1, 0.3, 0.5, 0.6)]
    for filters in [*count_filters, *rate_filters]:
        steps = [
            *(create_builtin_step("demac", gate=False, **parameters) for parameters in filters),
            create_builtin_step(last_kind),
        ]
        assert [n for n in range(1, 14) if satisfies_preconditions(steps, n)] == list(
            range(compute_min_updates(steps), 14)
        )


def test_pipeline_nan_aggregate_error_names_step():
    step = Step("custom", lambda updates, _: updates.mean(dim=0) * torch.nan, True, 1, 0)
    with pytest.raises(PreconditionError, match="custom returned NaN"):
        run_pipeline([step], torch.ones(3, 2), Context.create_standalone(3), [{}])


def test_step_traits_name_unused_and_delay_parameters():
    gated, ungated = (create_builtin_step("demac", gate=gate) for gate in (True, False))
    assert (gated.unused_parameters, gated.delay_parameters) == ({}, ("window",))
    assert ungated.unused_parameters == {"window": "with gate = false", "threshold": "with gate = false"}
    assert create_builtin_step("fldetector").delay_parameters == ("window", "start")
    assert (OUTLIER_FILTER.unused_parameters, OUTLIER_FILTER.delay_parameters) == ({}, ())
