"""The two programs of a split."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from postline.views.plan.expressions import Call
from postline.views.plan.program import Access, Element, Program
from postline.views.plan.selects import AggregateFunction, Filter, Lookup, Select
from postline.views.split.crossings import Crossing, refusal
from postline.views.split.holding import whole_key
from postline.views.split.judging import other_verdicts, unfit_keys
from postline.views.split.partials import folded, handed_over, partial_name, received, with_counts
from postline.views.split.places import Place, Places
from postline.views.split.placing import Placing
from postline.views.sql.compiler import Reading
from postline.views.sql.leniency import made_lenient
from postline.views.sql.versions import readings_of, with_phase


@dataclass(frozen=True)
class Split:
    """Each readable element of the program is published by one phase: by the shards if it is `sharded`."""

    extract: Program  # Each shard runs this.
    format: Program  # One more engine runs this, on the shared inputs and the shards' partials.
    keys: Mapping[str, tuple[str, ...]]  # Each keyed input's common key.
    shared: tuple[str, ...]  # The other inputs. Every shard gets them, and so does the format phase.
    partials: Mapping[str, str]  # OUTPUT windows of `extract`, each with its INPUT of `format`, which adds SHARD.
    sharded: frozenset[str]  # Their rows are the disjoint union of the shards'.
    places: Mapping[str, Place]  # Of every element, LOCAL ones too.
    holders: Mapping[str, tuple[str, ...]]

    @property
    def feeding(self) -> Mapping[str, set[str]]:
        """By the name of a view that spans keys, the partials that it reads."""
        found: dict[str, set[str]] = {}
        for view in (each for each in self.format.elements if self.places.get(each.name) is Place.MERGED):
            handed = (self.format[name] for name in view.sources if self.places.get(name) is Place.SHARDED)
            found.setdefault(view.title, set()).update({*map(partial_name, (view, *handed))} & {*self.partials})
        return found

    def key_of(self, name: str) -> tuple[str, ...] | None:
        """The visible columns of a sharded element that hold the common key, and so give each row's shard."""
        element = self.extract.find(name)
        return self.holders.get(element.name) if element else None


def split(program: Program, readings: Callable[[], Sequence[Reading]] | None = None) -> Split:
    """Raises ProgramError with all that would cross keys. `readings` gives the text of a program that has none."""

    def refuse(crossings: Sequence[Crossing]) -> None:
        if crossings:
            raise refusal(crossings, readings() if readings else readings_of(program))

    refuse([*unfit_keys(program)])
    places = Placing(program)
    refuse([*places.crossings, *other_verdicts(places)])
    partials, merged = _merging(places)
    sharded = [e for e in program.elements if places[e.name] is Place.SHARDED and e.access is not Access.LOCAL]
    return Split(
        _as_phase(_extract(places, partials), "extract"),
        _as_phase(_format(places, partials, merged), "format"),
        {source.name: tuple(source.columns[n].name for n in source.common_key) for source in places.keyed},
        tuple(source.name for source in program.inputs if not source.common_key),
        {partial.name: received(partial).name for partial in partials},
        frozenset(element.name for element in sharded),
        {name: rows.place for name, rows in places.rows.items()},
        {element.name: names for element in sharded if (names := _holders(places, element))},
    )


def _holders(places: Places, element: Element) -> tuple[str, ...]:
    holding = places.rows[element.name].holding
    shown = [n for n in dict.fromkeys((*element.key, *range(len(holding)))) if not element.columns[n].hidden]
    parts = whole_key(holding[n] for n in shown)
    return tuple(next(element.columns[n].name for n in shown if part in holding[n]) for part in parts)


def _as_phase(program: Program, phase: str) -> Program:
    fingerprint = program.fingerprint and hashlib.sha256(f"{program.fingerprint} {phase}".encode()).hexdigest()
    return replace(program, sources=with_phase(program.sources, phase), fingerprint=fingerprint)


def _merging(places: Places) -> tuple[list[Element], dict[str, Element]]:
    """The partials, and by name each element that the format phase makes of them."""
    program, partials, merged = places.program, list[Element](), dict[str, Element]()
    for view in (each for each in program.elements if places[each.name] is Place.MERGED):
        if view.grouping and view.name in places.folded:
            partial, total = folded(view, view.grouping)
            partials.append(partial)
            merged[view.name] = with_counts(_unrefusing(total, view, {}), view)
            continue
        for name in view.sources:
            if places[name] is Place.SHARDED and name not in merged:
                partial, merged[name] = handed_over(program[name])
                partials.append(partial)
        widened = {
            name: merged[name]
            for name in view.sources
            if merged.get(name, program[name]).columns != program[name].columns
        }
        merged[view.name] = _unrefusing(view, view, widened)
    return partials, merged


def _unrefusing(view: Element, original: Element, widened: Mapping[str, Element]) -> Element:
    """A value that outgrows its type is NULL. `widened` are the sources in which that can happen."""
    values = [value for each in view.selects for value in each.columns]
    values += [step.condition for each in view.selects for step in each.steps if isinstance(step, Filter)]
    if grouping := original.grouping:
        values += [*grouping.columns, *filter(None, [grouping.having])]
        sums = (each.argument for each in grouping.aggregates if each.function is AggregateFunction.SUM)
        can_outgrow = any(argument and argument.type.is_wide for argument in sums)
    else:
        can_outgrow = bool(view.join or view.top)
    if can_outgrow or widened or view.lenient or any(isinstance(value, Call) for value in values):
        view = made_lenient(view, widened)
    return replace(view, refuses=False)


def _extract(places: Places, partials: Sequence[Element]) -> Program:
    """Shared views run here too, unread, so that a shard gives a shared event the format phase's verdict."""
    by_name, elements = {partial.name: partial for partial in partials}, list[Element]()
    for element in places.program.elements:
        if places[element.name] is Place.SHARED and element.access is Access.OUTPUT:
            elements.append(replace(element, access=Access.LOCAL))
        elif places[element.name] is not Place.MERGED:
            elements.append(element)
        elements += filter(None, [by_name.get(partial_name(element))])
    return replace(places.program, elements=tuple(elements))


def _format(places: Places, partials: Sequence[Element], merged: Mapping[str, Element]) -> Program:
    program = places.program
    shared = {name for name in places.rows if places[name] is Place.SHARED}
    elements = [each for each in program.elements if each.name in shared and not each.sources]
    elements += map(received, partials)
    for element in program.elements:
        if element.name in merged:
            elements.append(merged[element.name])
        elif element.name in shared and element.sources:
            elements.append(element)
        elif places[element.name] is Place.SHARDED:
            elements += _preludes(places, element, element.selects, "view")
    for target in (each for each in program.elements if each.name not in shared):
        elements += _preludes(places, target, [r.select for r in program.rules if r.target == target.name], "rule")
    return replace(
        program,
        elements=tuple(elements),
        rules=tuple(rule for rule in program.rules if rule.target in shared),
        checks=tuple(check for check in program.checks if check.element in shared),
        procedures=tuple(rule for rule in program.procedures if rule.source in shared),
    )


def _preludes(places: Places, owner: Element, selects: Sequence[Select], kind: str) -> Iterator[Element]:
    """A shared record's steps up to its CROSS JOIN of sharded rows, of which there are none here.

    They can park or reject it, and must do so in the format phase as on the shards.
    """
    for number, select in enumerate(selects):
        if places[select.source] is not Place.SHARED:
            continue
        for at, step in enumerate(select.steps):
            if isinstance(step, Lookup) and places[step.window] is Place.SHARDED:
                name, window = f"_{owner.name}_{kind}{number}", places.program[step.window]
                none = Element(f"{name}_unseen", Access.LOCAL, True, window.columns, window.key, part_of=window.title)
                steps = (*select.steps[:at], replace(step, window=none.name))
                own = (Select(select.source, steps, ()),)
                yield from (none, Element(f"{name}_prelude", Access.LOCAL, False, (), (), own, part_of=owner.title))
                break
