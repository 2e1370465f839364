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
from postline.views.split.partials import SHARD as SHARD
from postline.views.split.partials import folded, handed_over, received, with_counts
from postline.views.split.placing import Place, Placing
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
    partials: tuple[str, ...]  # OUTPUT windows of `extract`. In `format` each is an INPUT, with SHARD in front.
    sharded: frozenset[str]  # Their rows are the disjoint union of the shards'.
    places: Mapping[str, Place]  # Of every element, LOCAL ones too.
    holders: Mapping[str, tuple[str, ...]]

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
    placing = Placing(program)
    refuse([*placing.crossings, *other_verdicts(placing)])
    partials, merged = _merging(placing)
    sharded = [e for e in program.elements if placing[e.name] is Place.SHARDED and e.access is not Access.LOCAL]
    return Split(
        _as_phase(_extract(placing, partials), "extract"),
        _as_phase(_format(placing, partials, merged), "format"),
        {source.name: tuple(source.columns[n].name for n in source.common_key) for source in placing.keyed},
        tuple(source.name for source in program.inputs if not source.common_key),
        tuple(partial.name for partial in partials),
        frozenset(element.name for element in sharded),
        {name: rows.place for name, rows in placing.rows.items()},
        {element.name: names for element in sharded if (names := _holders(placing, element))},
    )


def _holders(placing: Placing, element: Element) -> tuple[str, ...]:
    holding = placing.rows[element.name].holding
    places = [n for n in dict.fromkeys((*element.key, *range(len(holding)))) if not element.columns[n].hidden]
    parts = whole_key(holding[n] for n in places)
    return tuple(next(element.columns[n].name for n in places if part in holding[n]) for part in parts)


def _as_phase(program: Program, phase: str) -> Program:
    fingerprint = program.fingerprint and hashlib.sha256(f"{program.fingerprint} {phase}".encode()).hexdigest()
    return replace(program, sources=with_phase(program.sources, phase), fingerprint=fingerprint)


def _merging(placing: Placing) -> tuple[list[Element], dict[str, Element]]:
    """The partials, and by name each element that the format phase makes of them."""
    program, partials, merged = placing.program, list[Element](), dict[str, Element]()
    for view in (each for each in program.elements if placing[each.name] is Place.MERGED):
        if view.grouping and view.name in placing.folded:
            partial, total = folded(view, view.grouping)
            partials.append(partial)
            merged[view.name] = with_counts(_unrefusing(total, view, {}), view)
            continue
        for name in view.sources:
            if placing[name] is Place.SHARDED and name not in merged:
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


def _extract(placing: Placing, partials: Sequence[Element]) -> Program:
    """Shared views run here too, unread, so that a shard gives a shared event the format phase's verdict."""
    elements = [
        replace(each, access=Access.LOCAL)
        if placing[each.name] is Place.SHARED and each.access is Access.OUTPUT
        else each
        for each in placing.program.elements
        if placing[each.name] is not Place.MERGED
    ]
    return replace(placing.program, elements=(*elements, *partials))


def _format(placing: Placing, partials: Sequence[Element], merged: Mapping[str, Element]) -> Program:
    program = placing.program
    shared = {name for name in placing.rows if placing[name] is Place.SHARED}
    elements = [each for each in program.elements if each.name in shared and not each.sources]
    elements += map(received, partials)
    for element in program.elements:
        if element.name in merged:
            elements.append(merged[element.name])
        elif element.name in shared and element.sources:
            elements.append(element)
        elif placing[element.name] is Place.SHARDED:
            elements += _preludes(placing, element, element.selects, "view")
    for target in (each for each in program.elements if each.name not in shared):
        elements += _preludes(placing, target, [r.select for r in program.rules if r.target == target.name], "rule")
    return replace(
        program,
        elements=tuple(elements),
        rules=tuple(rule for rule in program.rules if rule.target in shared),
        checks=tuple(check for check in program.checks if check.element in shared),
        procedures=tuple(rule for rule in program.procedures if rule.source in shared),
    )


def _preludes(placing: Placing, owner: Element, selects: Sequence[Select], kind: str) -> Iterator[Element]:
    """A shared record's steps up to its CROSS JOIN of sharded rows, of which there are none here.

    They can park or reject it, and must do so in the format phase as on the shards.
    """
    for number, select in enumerate(selects):
        if placing[select.source] is not Place.SHARED:
            continue
        for at, step in enumerate(select.steps):
            if isinstance(step, Lookup) and placing[step.window] is Place.SHARDED:
                name, window = f"_{owner.name}_{kind}{number}", placing.program[step.window]
                none = Element(f"{name}_unseen", Access.LOCAL, True, window.columns, window.key, part_of=window.title)
                steps = (*select.steps[:at], replace(step, window=none.name))
                selects = (Select(select.source, steps, ()),)
                yield from (none, Element(f"{name}_prelude", Access.LOCAL, False, (), (), selects, part_of=owner.title))
                break
