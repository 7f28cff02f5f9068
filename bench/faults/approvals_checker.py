"""Holds the outside record of the approved writes against the logs, and against what the deciders were told.

Like `checker`, it imports nothing of turnlog.
"""

import copy
import json
from collections import defaultdict
from dataclasses import dataclass, field

from bench.faults.checker import Anomaly

KINDS = ("unapproved",)
"""Besides those of `checker`."""


@dataclass
class Case:
    """A conversation whose first question asks for an approval."""

    name: str
    is_copy: bool = False
    acknowledged: list = field(default_factory=list)
    """Who ended the wait, and how."""
    is_uncertain: bool = False
    """It was deleted while an approval was on its way, which may have been stored."""


def read_writes(record):
    """The times of the writes, by conversation."""
    writes = defaultdict(list)
    for name, time in map(json.loads, record.read_text().splitlines() if record.exists() else ()):
        writes[name].append(time)
    return writes


def anomalies(cases, deleted, writes, logs):
    for case in cases:
        for kind, detail in _faults_of(case, writes.get(case.name, [])):
            yield Anomaly(kind, case.name, detail)
        if case.name not in deleted:
            for kind, detail in _faults_of_log(case, writes.get(case.name, []), logs.get(case.name, [])):
                yield Anomaly(kind, case.name, detail)


def _is_approved(case):
    return any(how == "approve" for _, how in case.acknowledged)


def _faults_of(case, writes):
    if len(writes) > 1:
        yield "duplicated", f"its write ran {len(writes)} times"
    if len(case.acknowledged) > 1:
        yield "duplicated", f"its wait was ended more than once: {case.acknowledged}"
    if case.is_copy and case.acknowledged:
        yield "unapproved", "a copy was decided"
    if writes and not (_is_approved(case) or case.is_uncertain):
        yield "unapproved", "its write ran, and nobody had approved it"


def _faults_of_log(case, writes, log):
    decisions = [event for kind, event in log if kind == "ApprovalDecided"]
    logged = [(event["actor"], event["decision"]) for event in decisions]
    if logged != [each for each in case.acknowledged if each[1] != "cancel"]:
        yield "lost", f"the log says that {logged} decided, and {case.acknowledged} were told so"
    if writes and decisions and min(writes) < decisions[0]["recorded_at"].timestamp():
        yield "unapproved", "its write ran before the decision"
    # After a crash between the grant and the result, the write may or may not have run, and the answer must say so.
    allowed = {"approve": ["paid", "unknown"] if writes else ["unknown"], "reject": ["rejected"]}
    after = [event.get("text") for kind, event in log if kind in ("QuestionAnswered", "QuestionFailed")][1:]
    if len(after) != len(logged) or (after and after[0] not in allowed[logged[0][1]]):
        yield "lost", f"after {logged} and {len(writes)} writes, the answers are {after}"


def catches_planted_faults(cases, deleted, writes, logs):
    """Whether each of several faults, planted in a copy of what was read of two conversations, is counted."""
    paid = next(case for case in cases if writes.get(case.name) and case.name not in deleted)
    unpaid = next(case for case in cases if case.is_copy)
    sample = {case.name: writes.get(case.name, []) for case in (paid, unpaid)}, {paid.name: logs[paid.name]}

    def rename_decider(_, copied_logs):
        next(event for kind, event in copied_logs[paid.name] if kind == "ApprovalDecided")["actor"] = "nobody"

    plants = {
        "a repeated write": ("duplicated", lambda copied, _: copied[paid.name].append(copied[paid.name][0])),
        "an unapproved write": ("unapproved", lambda copied, _: copied[unpaid.name].append(0)),
        "a wrong decider": ("lost", rename_decider),
    }

    def count(kind, observed):
        return sum(anomaly.kind == kind for anomaly in anomalies([paid, unpaid], deleted, *observed))

    caught = {}
    for fault, (kind, plant) in plants.items():
        plant(*(copied := copy.deepcopy(sample)))
        caught[fault] = count(kind, copied) > count(kind, sample)
    return caught
