"""The name, unit and description of every result field, in the order of the output files.

The result tables, [expect], the generated reference and the report all read these specifications.
A field that does not apply to a run is null. This module imports only the standard library.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

Unit = Literal[
    "fraction", "fraction_difference", "seconds", "bytes", "count", "number", "node_id", "boolean", "text"
]  # fmt: skip
"""A `fraction` is in [0, 1] and is displayed as a percentage. A `number` has no unit."""


@dataclass(frozen=True)
class MetricSpec:
    name: str
    unit: Unit
    description: str
    label: str = ""
    """A short caption, for the fields in a report's headline."""
    is_expectable: bool = True
    """For a column of rounds.csv: whether [expect] can name it."""

    @property
    def is_text(self) -> bool:
        return self.unit == "text"


MetricSpecs = Mapping[str, MetricSpec]


def _index_by_name(*specs: MetricSpec) -> MetricSpecs:
    return {spec.name: spec for spec in specs}


# fmt: off
SUMMARY_METRICS = _index_by_name(
    MetricSpec("status", "text", "`finished` or `stalled`."),
    MetricSpec("stall_reason", "text", "Which nodes a stalled run was waiting for."),
    MetricSpec("rounds_committed", "count", "The number of blocks in the ledger."),
    MetricSpec("accuracy", "fraction", "The global model's accuracy on the test set.", "accuracy"),
    MetricSpec("balanced_accuracy", "fraction", "The mean of its per-class accuracies.", "balanced accuracy"),
    MetricSpec("auc", "number",
        "The area under its ROC curve. With over two classes, the one-vs-rest mean.", "AUC"),
    MetricSpec("chance_accuracy", "fraction",
        "The balanced accuracy of any model that ignores its input: one over the number of classes in the "
        "test set."),
    MetricSpec("attack_success", "fraction",
        "The fraction of triggered test samples of other classes that the global model classifies as the "
        "target label. With several triggers, the maximum.", "attack success"),
    MetricSpec("peak_attack_success", "fraction",
        "The maximum `attack_success` from the first attack round on.", "peak attack success"),
    MetricSpec("attack_free_success", "fraction",
        "The `attack_success` of the same trigger on the twin, which is trained without poisoning.",
        "attack-free success"),
    MetricSpec("peak_attack_free_success", "fraction",
        "Its maximum in the rounds that `peak_attack_success` covers.", "peak attack-free success"),
    MetricSpec("divergence", "number",
        "With a twin, the Euclidean distance between its parameters and the global model's.",
        "divergence from the twin"),
    MetricSpec("defense_active_rounds", "count",
        "The number of rounds in which any defense acted. Null without a defense."),
    MetricSpec("detection_precision", "fraction",
        "The fraction of rejected updates that were poisoned. Null if none was rejected."),
    MetricSpec("detection_recall", "fraction",
        "The fraction of poisoned updates in blocks that were rejected. Null if there were none, or if no "
        "filtering defense ever acted."),
    MetricSpec("detection_false_positive_rate", "fraction",
        "The fraction of honest updates that were rejected, over the rounds in which a filtering defense "
        "ran. Null if no such defense ever acted.", "honest updates rejected"),
    MetricSpec("epsilon", "number",
        "With [privacy], the maximum ε of any honest node. Null if there is no noise.", "largest ε"),
    MetricSpec("simulated_seconds", "seconds",
        "Simulated time until the last commit, or until a stall was detected.", "simulated time"),
    MetricSpec("round_seconds.mean", "seconds", "Mean simulated time between consecutive commits."),
    MetricSpec("round_seconds.p50", "seconds", "Its median.", "median round"),
    MetricSpec("round_seconds.p90", "seconds", "Its 90th percentile."),
    MetricSpec("round_seconds.p99", "seconds", "Its 99th percentile."),
    MetricSpec("round_seconds.max", "seconds", "Its maximum."),
    MetricSpec("wall_seconds", "seconds", "Wall-clock time, loading included."),
    MetricSpec("defense_wall_seconds", "seconds",
        "The median wall-clock time of defense and aggregation in a round, once every step has started. "
        "Null if any of their results came from the cache.", "real time to defend a round"),
    MetricSpec("messages_sent", "count", "Messages and transfers, counted end to end, not per hop."),
    MetricSpec("bytes_sent", "bytes", "Their total size.", "sent"),
    MetricSpec("failed_attempts", "count", "Attempts that ended without a commit."),
    MetricSpec("late_updates", "count",
        "Scheduled updates that missed their block although the trainer was up and reachable."),
    MetricSpec("absent_updates", "count",
        "Scheduled updates whose trainer was down or unreachable when the block was built."),
    MetricSpec("censored_updates", "count", "Updates that the aggregator deliberately excluded."),
    MetricSpec("refused_updates", "count", "Updates in blocks that were malformed or not finite."),
    MetricSpec("skipped_rounds", "count",
        "Rounds in which the defense could not run, so the model was unchanged."),
    MetricSpec("tampered_rounds", "count", "Rounds that committed a tampering aggregator's model."),
    MetricSpec("equivocations", "count", "Proofs of equivocation in the ledger, one per offender."),
    MetricSpec("faults_applied", "count", "Faults that started before the run ended."),
    MetricSpec("forks", "count", "Rounds in which honest nodes committed different blocks."),
    MetricSpec("contested_rounds", "count",
        "Rounds in which quorums signed different blocks, whether or not a fork followed."),
    MetricSpec("nodes_in_sync", "count", "Live nodes that run no attack and have the last block at the end."),
    MetricSpec("ledger_head", "text", "The hash of the last block."),
    MetricSpec("model_hash", "text", "The SHA-256 of `model.safetensors`."),
)
"""The scalar fields of summary.json. Model metrics describe the last global model."""

_UPDATE_STATUSES = ("accepted", "rejected", "refused", "late", "absent", "censored")
_MODEL_METRICS = (
    "accuracy", "balanced_accuracy", "auc", "attack_success", "attack_free_success", "divergence",
)

ROUND_METRICS = _index_by_name(
    MetricSpec("round", "count", "The round number, from 1.", is_expectable=False),
    MetricSpec("aggregator", "node_id", "The node that built the block."),
    MetricSpec("attempts", "count", "The number of attempts that the round took."),
    MetricSpec("committed_at_seconds", "seconds", "The simulated time of the block's first commit."),
    *(SUMMARY_METRICS[name] for name in _MODEL_METRICS),
    MetricSpec("defense_active", "boolean", "Whether any defense acted."),
    *(
        MetricSpec(status, "text", f"The nodes whose update has the verdict `{status}`.", is_expectable=False)
        for status in _UPDATE_STATUSES
    ),
    MetricSpec("skipped", "text", "The reason why the defense could not run.", is_expectable=False),
    MetricSpec("tampered", "boolean", "Whether a tampered model was committed."),
    MetricSpec("round_seconds", "seconds",
        "Simulated time since the previous commit. The next five columns split it along the path of the "
        "block's last update to reach the aggregator."),
    MetricSpec("distribution_seconds", "seconds",
        "From the round's start, or a reserve's call, until that trainer starts, downtime included."),
    MetricSpec("training_seconds", "seconds", "Until the trainer has its update, restarts included."),
    MetricSpec("upload_seconds", "seconds", "From its first transfer to this aggregator until it arrives."),
    MetricSpec("waiting_seconds", "seconds",
        "The remaining time before the block is first proposed: grace period, timeouts and failed attempts."),
    MetricSpec("agreement_seconds", "seconds", "From the first proposal until the commit."),
    MetricSpec("waited_for", "node_id",
        "The first aggregator if its attempt failed, else the awaited trainer with the lowest ID that did "
        "not deliver, else the last trainer to deliver."),
    MetricSpec("busiest_links", "text",
        "The links that carried the most model and update bytes, as `from>to:bytes`.", is_expectable=False),
    MetricSpec("messages", "count", "Messages and transfers sent in the round."),
    MetricSpec("wall_seconds", "seconds", "The round's wall-clock time.", is_expectable=False),
    MetricSpec("defense_wall_seconds", "seconds",
        "The wall-clock time of defense and aggregation.", is_expectable=False),
    MetricSpec("trace_entropy", "number",
        "With [trace], the global model's mean prediction entropy on the traced samples."),
    MetricSpec("trace_control_entropy", "number", "The same on control samples that no node trains on."),
)
"""The columns of rounds.csv."""

UPDATE_METRICS = _index_by_name(
    ROUND_METRICS["round"],
    MetricSpec("node", "node_id", "The trainer."),
    MetricSpec("verdict", "text",
        "`accepted`, `rejected`, `refused`, `skipped`, `late`, `absent` or `censored`."),
    MetricSpec("poisoned", "boolean", "Whether an attack produced the update."),
    MetricSpec("samples", "count", "The trainer's number of training samples."),
    MetricSpec("score", "number", "The GradScore that the trainer reported."),
    MetricSpec("local_loss", "number", "The trainer's local training loss."),
    MetricSpec("started_at_seconds", "seconds", "The simulated time at which training started."),
    MetricSpec("trained_at_seconds", "seconds", "The simulated time at which training finished."),
    MetricSpec("received_at_seconds", "seconds", "The simulated time at which the aggregator received it."),
)
"""The columns of updates.csv."""

NODE_METRICS = _index_by_name(
    MetricSpec("node", "node_id", "The node's ID."),
    MetricSpec("name", "text", "The node's name."),
    MetricSpec("role", "text", "`honest`, `attacker` or `router`."),
    MetricSpec("samples", "count", "The number of training samples. Null for a router."),
    MetricSpec("participation", "fraction", "The fraction of its `called` rounds that include its update."),
    MetricSpec("called", "count", "Rounds in which it was a scheduled trainer, or a reserve in the block."),
    *(
        MetricSpec(status, "count", f"The number of its updates with the verdict `{status}`.")
        for status in _UPDATE_STATUSES
    ),
    MetricSpec("validated", "count", "Rounds in which it was on the committee."),
    MetricSpec("aggregated", "count", "Committed blocks that it built."),
    MetricSpec("waited_for", "count", "Rounds whose `waited_for` names it."),
    MetricSpec("updates_received", "count", "Other nodes' updates that it received, in time or not."),
    MetricSpec("sent_bytes", "bytes", "The bytes that it sent."),
    MetricSpec("received_bytes", "bytes", "The bytes that it received."),
    MetricSpec("test_samples", "count", "The number of its own test samples."),
    MetricSpec("accuracy", "fraction", "The last global model's accuracy for this node's data."),
    SUMMARY_METRICS["balanced_accuracy"],
    SUMMARY_METRICS["auc"],
    MetricSpec("up", "boolean", "Whether it is running at the end."),
    MetricSpec("in_sync", "boolean", "Whether it has the last block at the end."),
    MetricSpec("epsilon", "number", "With [privacy], the ε that it spent."),
)
"""The columns of nodes.csv."""

MEMBERSHIP_ESTIMATE_METRICS = _index_by_name(
    MetricSpec("accuracy", "fraction", "The fraction of correct predictions."),
    MetricSpec("control_accuracy", "fraction",
        "The same, with the victim's members replaced by similar unseen samples."),
    MetricSpec("leakage", "fraction_difference", "`accuracy` minus `control_accuracy`."),
    MetricSpec("balanced_accuracy", "fraction",
        "The macro-averaged recall over every answer, non-member included."),
    MetricSpec("precision", "fraction",
        "The fraction of samples attributed to a victim that are its members. 0 if none is attributed."),
    MetricSpec("recall", "fraction", "The fraction of a victim's members that are attributed to it."),
    MetricSpec("macro_precision", "fraction", "The mean precision over every answer, non-member included."),
    MetricSpec("auc", "number", "The area under the ROC curve of each victim against the rest."),
    MetricSpec("control_auc", "number", "The same for the control."),
    MetricSpec("tpr_at_1pct_fpr", "fraction",
        "The true-positive rate at 1% false positives. Null with under 100 negatives."),
    MetricSpec("tpr_at_0_1pct_fpr", "fraction", "The same at 0.1%. Null with under 1,000 negatives."),
)
"""The membership metrics that have a 95% confidence interval in the summary."""

MEMBERSHIP_CONTEXT_METRICS = _index_by_name(
    MetricSpec("chance", "fraction", "The accuracy of always predicting the most frequent answer."),
    MetricSpec("label_only_accuracy", "fraction",
        "The accuracy of a prediction from only the label and each node's class distribution."),
    MetricSpec("members", "count", "The number of members that an attacker was queried on."),
    MetricSpec("non_members", "count", "The number of non-members."),
    MetricSpec("controls", "count", "The number of unseen samples that replaced the members in the control."),
    MetricSpec("model_round", "count", "The round of the last global model that reached the attacker."),
    MetricSpec("victims_seen", "fraction", "The fraction of victims whose update it used."),
)
"""The baselines and sample sizes of a membership attack, which have no confidence interval."""
# fmt: on


def _add_interval_bounds(spec: MetricSpec) -> tuple[MetricSpec, ...]:
    interval = f"bound of the 95% confidence interval of `{spec.name}`."
    return (
        spec,
        replace(spec, name=f"{spec.name}_low", description=f"The lower {interval}"),
        replace(spec, name=f"{spec.name}_high", description=f"The upper {interval}"),
    )


MEMBERSHIP_METRICS = _index_by_name(
    *(bound for spec in MEMBERSHIP_ESTIMATE_METRICS.values() for bound in _add_interval_bounds(spec)),
    *MEMBERSHIP_CONTEXT_METRICS.values(),
)
"""The fields under `membership.NAME` in summary.json."""

TRIAL_METRICS = _index_by_name(
    MetricSpec("name", "text", "The membership attack's name."),
    MetricSpec("attacker", "node_id", "The attacking node."),
    MetricSpec("victims", "text", "The victims that the row covers."),
    *MEMBERSHIP_ESTIMATE_METRICS.values(),
    *MEMBERSHIP_CONTEXT_METRICS.values(),
)
"""The columns of membership.csv."""

ROC_METRICS = _index_by_name(
    TRIAL_METRICS["name"],
    MetricSpec("false_positive_rate", "fraction", "The fraction of non-members classified as members."),
    MetricSpec("true_positive_rate", "fraction", "The attack's true-positive rate at that rate."),
    MetricSpec("control_true_positive_rate", "fraction", "The same for the control."),
)
"""The columns of roc.csv."""


def find_summary_spec(key_path: str) -> MetricSpec | None:
    """Return the specification of a summary field, such as `accuracy` or `membership.NAME.auc_low`."""
    if key_path.startswith("membership."):
        return MEMBERSHIP_METRICS.get(key_path.rpartition(".")[2])
    return SUMMARY_METRICS.get(key_path)
