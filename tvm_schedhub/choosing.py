"""The lookup order: which record one operator gets."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from . import adapting, plans
from .choices import Choice
from .devices import Device
from .errors import SchedhubError
from .formats import tophub
from .options import Found, Operator, Options, Pick
from .records import Key, Record
from .stores.tiers import Tiers
from .verdicts import verdicts


def exact(found: Iterable[Found], device: Device) -> list[Found]:
    """The records that are exact for ``device``, best first."""
    mine = [item for item in found if device.matches(item[1].device)]
    return sorted(mine, key=lambda item: (not item[1].verified, item[0] != "cache", item[1].rank))


class Chooser:
    def __init__(
        self, tiers: Tiers, lock: list[Choice] | None, adapt: bool, force: Sequence[str], exclude: Sequence[str]
    ) -> None:
        self._tiers, self._adapt, self._force, self._exclude = tiers, adapt, force, exclude
        self._lock = None if lock is None else {choice.record.key: choice for choice in lock}
        self._plans: dict[tuple[str, Device], Record | None] = {}
        #: The records that a remote gave in this build. By the next look-up they are in the cache too.
        self._arrived: set[Record] = set()

    def begin(self) -> None:
        """A new build starts, and sees what has been stored since the last."""
        self._tiers.begin()
        self._plans, self._arrived = {}, set()

    def _read(self, tier: str, key: Key) -> list[Found]:
        return [(tier, record) for record in self._tiers.records(tier, key)]

    def stored(self, key: Key, device: Device | None = None) -> list[Found]:
        """The cache's records, and the remotes' unless the cache has a verified one for ``device``."""
        found = [("remote" if item[1] in self._arrived else "cache", item[1]) for item in self._read("cache", key)]
        if device is None or not any(record.verified for _, record in exact(found, device)):
            cached = {record for _, record in found}
            fetched = [item for item in self._read("remote", key) if item[1] not in cached]
            self._arrived.update(record for _, record in fetched)
            found += fetched
        return found

    def _plan(self, model: str, device: Device) -> Record | None:
        if (model, device) not in self._plans:
            found = exact(self.stored(Key.of(plans.workload(model), device), device), device) if model else []
            self._plans[model, device] = max((record for _, record in found), key=_newest_then_fastest, default=None)
        return self._plans.get((model, device))

    def choose(self, operator: Operator, device: Device, model: str = "", outer: Sequence[Record] = ()) -> Choice:
        options = Options(operator, device, self._force, self._exclude)
        if self._lock is not None:
            pick = self._locked(options)
        else:
            pick = next(self._picks(options, model, outer), None) or self._fallback(options)
        nearest = pick.origin if pick.source != "exact" else None
        if nearest is None and pick.source != "exact" and self._lock is None:
            nearest = adapting.nearest(options, self._tiers)
        return Choice(operator.op, pick.record, pick.source, pick.tier, pick.reason, verdicts(options, pick), nearest)

    def _locked(self, options: Options) -> Pick:
        """A pick whose tier is not "lock" makes the build fail at its end, which names every such operator."""
        assert self._lock is not None
        pinned = self._lock.get(options.key)
        if pinned is None:
            return self._fallback(options, "the lockfile does not have it")
        record = pinned.record
        if why := options.objection(record):
            return self._fallback(options, f"{record.implementation}: {why}")
        if pinned.source == "exact" and options.device.matches(record.device):
            return options.exactly("lock", record, "pinned by the lockfile")
        source = "default" if pinned.source == "default" else "adapted"
        return Pick(options.unmeasured(record), source, "lock", f"pinned by the lockfile, made for {record.device}")

    def _picks(self, options: Options, model: str, outer: Sequence[Record]) -> Iterator[Pick]:
        """What could serve, in order. Each later source is read only if the earlier ones had nothing."""
        device, key = options.device, options.key
        stored = options.see(self.stored(key, device))
        if any(options.objection(record) for _, record in exact(stored, device)[:1]):
            stored = options.see(self.stored(key))
        for tier, record in options.usable(exact(stored, device)):
            yield self._planned(options, model, tier, record, stored) or options.exactly(tier, record)
        enclosing = sorted(options.see(("outer", record) for record in outer), key=lambda item: item[1].rank)
        for tier, record in options.usable(enclosing):
            if device.matches(record.device):
                yield options.exactly(tier, record, "from the enclosing dispatch context")
            reason = f"from the enclosing dispatch context, logged for {record.device}"
            yield Pick(options.unmeasured(record), "adapted", tier, reason, record)
        for tier, record in options.usable(exact(options.see(self._read("bundled", key)), device)):
            yield options.exactly(tier, record)
        hub = [("tophub", record) for record in sorted(tophub.records(key), key=lambda record: record.rank)]
        for tier, record in options.usable(exact([item for item in hub if item[1].device.model], device)):
            yield options.exactly(tier, record, f"TopHub's record for {record.device.model}")
        if self._adapt:
            yield from adapting.picks(options, self._tiers)
        for tier, record in options.usable(hub):
            reason = f"left to stock TVM, with TopHub's record for {record.device}"
            yield Pick(options.unmeasured(record), "default", tier, reason, record)

    def _planned(self, options: Options, model: str, tier: str, best: Record, stored: list[Found]) -> Pick | None:
        plan = self._plan(model, options.device) if best.verified else None
        pinned = plan and plans.pick(plan, best)
        if not pinned or pinned.schedule == best.schedule or options.objection(pinned):
            return None
        same = (record for _, record in exact(stored, options.device) if record.schedule == pinned.schedule)
        return options.exactly(tier, next(same, pinned), "won this network's final race")

    def _fallback(self, options: Options, reason: str = "") -> Pick:
        operator = options.operator
        candidate = operator.default
        if candidate is None or candidate.name not in options.allowed:
            candidate = next(iter(options.allowed.values()), None)
        if candidate is None:
            raise SchedhubError(f"exclude= leaves no implementation of {operator.op} {operator.workload}")
        record = candidate.record(options.device, ())
        if candidate is operator.default:
            return Pick(record, "default", None, reason or f"{options.why_missed()}; left to stock TVM")
        if not candidate.stock:
            record = replace(record, config=candidate.default_config())
        cause = "forced" if candidate.name in self._force else "stock TVM's choice is not available"
        return Pick(record, "adapted", None, reason or f"{options.why_missed()}; {cause}, with its default config")


def _newest_then_fastest(plan: Record) -> tuple[float, float]:
    """Each tuning run races the earlier plan, so the latest winner stands."""
    return plan.created, -plan.rank[1]
