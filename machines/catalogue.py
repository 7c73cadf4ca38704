"""Every broken celld design, in the machine that should catch it, with the promise it breaks."""

from typing import ClassVar

from holdback import Simulation
from machines.alarms import Alarms
from machines.durability import Durability
from machines.followers import Followers
from machines.ownership import Ownership
from model.celld import broken, broken_replication
from model.celld.host import GuardedHost, ReuseHost

_WAKE = "acknowledged_alarm_has_wake_entry"
_READS = "reads_include_acknowledged_writes"


class Variant:
    breaks: ClassVar[str]


class Reuse(Alarms, Variant):
    host, breaks = ReuseHost, _WAKE


class Guarded(Alarms, Variant):
    host, breaks = GuardedHost, _WAKE


class DeletesBeforePut(Alarms, Variant):
    host, breaks = broken.DeletesBeforePut, _WAKE


class CleansUpBeforeConsumeIsDurable(Alarms, Variant):
    host, breaks = broken.CleansUpBeforeConsumeIsDurable, _WAKE


class ReusesAlarmIdentity(Alarms, Variant):
    host, breaks = broken.ReusesAlarmIdentity, _WAKE


class EvictsWithoutEntry(Alarms, Variant):
    host, breaks = broken.EvictsWithoutEntry, _WAKE


class UnpagedScan(Alarms, Variant):
    host, breaks = broken.UnpagedScan, "acknowledged_alarm_runs"


class NeverCollects(Alarms, Variant):
    host, breaks = broken.NeverCollects, "stale_entries_are_gone"


class NeverRetries(Alarms, Variant):
    host, breaks = broken.NeverRetries, "acknowledged_alarm_runs"


class AnyWakeRunsTheAlarm(Alarms, Variant):
    host, breaks = broken.AnyWakeRunsTheAlarm, "alarm_is_never_early"


class HandlerOutsideLock(Alarms, Variant):
    host, breaks = broken.HandlerOutsideLock, "handlers_do_not_overlap"


class ReadsAlarmBeforeLock(Alarms, Variant):
    host, breaks = broken.ReadsAlarmBeforeLock, "cancelled_alarm_does_not_start"


class AcknowledgesBeforeUpload(Durability, Variant):
    host, breaks = broken.AcknowledgesBeforeUpload, _READS


class FailedRestoreIsEmpty(Durability, Variant):
    host, breaks = broken.FailedRestoreIsEmpty, _READS


class UnreachableCellReadsEmpty(Durability, Variant):
    host, breaks = broken.UnreachableCellReadsEmpty, _READS


class RestoresFromDiskOnly(Durability, Variant):
    host, breaks = broken.RestoresFromDiskOnly, _READS


class AmbiguousWriteIsRejection(Durability, Variant):
    host, breaks = broken.AmbiguousWriteIsRejection, "every_cell_is_served"


class TrustsLocalDisk(Ownership, Variant):
    host, breaks = broken.TrustsLocalDisk, _READS


class NoOwnerCheck(Ownership, Variant):
    host, breaks = broken.NoOwnerCheck, _READS


class EpochNotRaised(Ownership, Variant):
    host, breaks = broken.EpochNotRaised, "one_writer_per_epoch"


class AnswersBeforeFollowers(Followers, Variant):
    host, breaks = broken_replication.AnswersBeforeFollowers, _READS


class RestoresBeforeSeal(Followers, Variant):
    host, breaks = broken_replication.RestoresBeforeSeal, _READS


class SealedFollowerAccepts(Followers, Variant):
    host, breaks = broken_replication.SealedFollowerAccepts, _READS


class NoLogRecord(Followers, Variant):
    host, breaks = broken_replication.NoLogRecord, _READS


class RecoversBeforeServing(Followers, Variant):
    host, breaks = broken_replication.RecoversBeforeServing, "NeverFinishes"


class GivesUpBeforeUpload(Followers, Variant):
    host, breaks = broken_replication.GivesUpBeforeUpload, _READS


VARIANTS = [cls for cls in Variant.__subclasses__() if issubclass(cls, Simulation)]
FOLLOWER_VARIANTS = [cls for cls in VARIANTS if issubclass(cls, Followers)]
