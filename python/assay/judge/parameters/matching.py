"""Finds which of a submission's slots stand for which of the reference's. docs/judge.md explains the order."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from assay.judge.parameters.creation import Pins, Slot


@dataclass(frozen=True)
class Link:
    """Slots of either side that take one value. It is described by the first of the reference's."""

    reference: tuple[Slot, ...]
    submission: tuple[Slot, ...]
    transposed: bool = False


@dataclass
class Plan:
    links: list[Link] = field(default_factory=list)
    # Slots of the reference without a counterpart, and those whose counterpart is a guess.
    unmatched: list[Slot] = field(default_factory=list)
    guessed: list[Slot] = field(default_factory=list)

    def pins(self, values: Pins) -> tuple[Pins, Pins]:
        """For the reference and the submission, from values for the slots that describe the links."""
        ours: Pins = {}
        theirs: Pins = {}
        for link in self.links:
            value = values[link.reference[0].key]
            ours |= dict.fromkeys((slot.key for slot in link.reference), value)
            theirs |= dict.fromkeys(
                (slot.key for slot in link.submission), value.t().contiguous() if link.transposed else value
            )
        return ours, theirs


def _pair_by(
    ours: list[Slot],
    theirs: list[Slot],
    key: Callable[[Slot], Hashable],
    their_key: Callable[[Slot], Hashable] | None = None,
) -> list[tuple[Slot, Slot]]:
    """Pairs slots of equal keys in their order, and takes them out of both lists. A key of None pairs with nothing."""
    waiting: dict[Hashable, list[Slot]] = {}
    for slot in theirs:
        waiting.setdefault((their_key or key)(slot), []).append(slot)
    pairs = [
        (slot, waiting[key(slot)].pop(0)) for slot in list(ours) if key(slot) is not None and waiting.get(key(slot))
    ]
    for our, their in pairs:
        ours.remove(our)
        theirs.remove(their)
    return pairs


def _links(pairs: list[tuple[Slot, Slot]], transposed: bool = False) -> list[Link]:
    return [Link((our,), (their,), transposed) for our, their in pairs]


def _squeezed(slot: Slot) -> tuple[int, ...]:
    return tuple(size for size in slot.shape if size != 1)


def is_varied(slot: Slot, training: bool) -> bool:
    return slot.is_learned or (bool(slot.statistic) and not training)


def _constant_plans(ours: list[Slot], theirs: list[Slot], training: bool) -> list[Plan]:
    """Equal constants cannot be told apart by value: first by name and order, then from the end, then all as one."""
    groups: dict[Hashable, tuple[list[Slot], list[Slot]]] = {}
    for side, slots in enumerate((ours, theirs)):
        for slot in slots:
            if slot.is_creation and slot.is_live and slot.constant is not None:
                groups.setdefault((math.prod(slot.shape), slot.constant, slot.statistic), ([], []))[side].append(slot)
    in_order, from_the_end, as_one = plans = [Plan(), Plan(), Plan()]
    for our, their in groups.values():
        varied = tuple(slot for slot in our if is_varied(slot, training))
        if not varied or not their:
            continue
        as_one.links.append(Link(varied, tuple(their)))
        named = _pair_by(our, their, lambda slot: slot.name)
        for plan, step in ((in_order, 1), (from_the_end, -1)):
            pairs = named + list(zip(our[::step], their[::step], strict=False))
            plan.links += _links([pair for pair in pairs if pair[0] in varied])
        if their and (len(our) != len(their) or not all(slot in varied for slot in our)):
            for plan in plans:
                plan.guessed += [slot for slot in our if slot in varied]
    return plans


def _map_finished(plan: Plan, ours: list[Slot], theirs: list[Slot], flip_squares: bool) -> Plan:
    """Adds finished tensors by value, name and shape. `ours` and `theirs` lose those that are paired."""
    links = _links(_pair_by(ours, theirs, lambda slot: (slot.fingerprint, _squeezed(slot))))
    alike = [_squeezed(slot) for slot in ours + theirs]
    named = _pair_by(ours, theirs, lambda slot: (slot.name, _squeezed(slot)))
    shaped = _pair_by(ours, theirs, _squeezed)
    for our, their in named + shaped:
        is_square = len(our.shape) == 2 and our.shape[0] == our.shape[1]
        links.append(Link((our,), (their,), flip_squares and is_square))
    flipped = _pair_by(ours, theirs, lambda slot: _squeezed(slot)[::-1] if len(slot.shape) == 2 else None, _squeezed)
    guessed = [our for our, _ in shaped + flipped if alike.count(_squeezed(our)) > 2]
    # A constant of another value may stand for something else, such as a gain that is stored less 1.
    guessed += [our for our, _ in named + shaped + flipped if our.constant is not None]
    return Plan(plan.links + links + _links(flipped, True), ours, plan.guessed + guessed)


def _left_over(slots: list[Slot], linked: set[str]) -> list[Slot]:
    """Finished tensors that hold something which no link sets."""
    constants = {slot.key for slot in slots if slot.constant is not None and not slot.is_learned}
    return [
        slot
        for slot in slots
        if slot.name is not None
        and slot.key not in linked
        and not (linked.intersection(slot.sources) and linked.union(constants).issuperset(slot.sources))
    ]


def plans_for(ours: list[Slot], theirs: list[Slot], training: bool) -> list[Plan]:
    """Ways to give both modules the same parameters, the likeliest first."""

    def drawn(slots: list[Slot]) -> list[Slot]:
        return [slot for slot in slots if slot.is_creation and slot.constant is None]

    by_value = _links(_pair_by([s for s in drawn(ours) if s.is_live], drawn(theirs), lambda slot: slot.fingerprint))
    random_keys = {slot.key for slot in drawn(ours)}
    plans: list[Plan] = []
    for constants in _constant_plans(ours, theirs, training):
        created = Plan(by_value + constants.links, [], constants.guessed)
        our_rest = _left_over(ours, {slot.key for link in created.links for slot in link.reference})
        their_rest = _left_over(theirs, {slot.key for link in created.links for slot in link.submission})
        created.unmatched = [s for s in our_rest if is_varied(s, training) or random_keys.intersection(s.sources)]
        their_rest = [slot for slot in their_rest if not slot.statistic or not training]
        mapped = [_map_finished(created, list(created.unmatched), list(their_rest), flip) for flip in (False, True)]
        for plan in (*mapped, created):
            if all(plan.links != known.links for known in plans):
                plans.append(plan)
    return plans
