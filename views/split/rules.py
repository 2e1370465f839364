"""What posting rules, in SQL and in Python, write on a shard."""

from collections.abc import Iterator

from postline.views.plan.procedures import Assign, Body, Leave, Parameter, Procedure, Put, walk
from postline.views.plan.program import Rule
from postline.views.split.crossings import Crossing
from postline.views.split.holding import NOTHING, Holding, computed, whole_key
from postline.views.split.places import Place, Places
from postline.views.split.steps import selected
from postline.views.sql.versions import Role


def written_by_rules(places: Places) -> Iterator[tuple[str, Holding]]:
    """Each sharded target, with what the rows that one rule gives it hold."""
    for rule in places.program.rules:
        yield from _inserted(places, rule)
    for procedure in places.program.procedures:
        for parameter in procedure.parameters:
            yield from _posted(places, procedure, parameter)


def _inserted(places: Places, rule: Rule) -> Iterator[tuple[str, Holding]]:
    target, source = places.program[rule.target], places.program[rule.select.source]
    rows = selected(places, target, rule.select)
    if places[target.name] is Place.SHARED:
        return
    if rows.place is Place.SHARED:
        message = places.mixing(target, source.name)
    else:
        yield target.name, rows.holding[: len(target.columns)]
        kept = places.rows[target.name].holding
        if not target.is_window or whole_key(kept[column] & rows.holding[column] for column in target.key):
            return
        cure = "Put the common key, unchanged, in its PRIMARY KEY, or post to a stream and total that in a view."
        message = f"Events of different common keys could write the same row of {target.name}. {cure}"
    places.crossings.append(Crossing(target.name, message, (source.title,), (Role.RULES,)))


def _posted(places: Places, procedure: Procedure, parameter: Parameter) -> Iterator[tuple[str, Holding]]:
    element, record = places.program[parameter.element], places.rows[procedure.source]
    rows, common = places.rows[element.name], dict(parameter.common)
    if rows.place is Place.SHARED or not (element.is_window or parameter.is_written):
        return
    given = tuple(record.holding[common[n]] if n in common else NOTHING for n in range(len(element.columns)))
    message, source = None, places.program[procedure.source].title
    if rows.place is Place.MERGED:
        message = f"reads {element.name}, which spans keys, so that no shard has its rows. Keep it by common key."
    elif record.place is Place.SHARED:
        cure = f"Give {source} a common_key, or run the rule on a view that CROSS JOINs it to a window by common key."
        message = f"would run on every shard, each with its own part of {element.name}. {cure}"
    elif element.is_window and not whole_key(map(frozenset.intersection, rows.holding, given)):
        cure = f"Give {element.name} and {source} the common_key of the inputs."
        message = f"could reach rows of {element.name} that belong to another common key. {cure}"
    if message:
        crossing = Crossing(procedure.name, f"The rule {procedure.name} {message}", (element.name,), (Role.PYTHON,))
        places.crossings.append(crossing)
    elif parameter.is_written and element.is_window:
        yield element.name, given
    elif parameter.is_written:
        yield from ((element.name, each) for each in _records(procedure, element.name, record.holding, len(given)))


def _records(procedure: Procedure, stream: str, record: Holding, width: int) -> Iterator[Holding]:
    """A post may name another key than its record's, and an exit may post anything."""
    if not isinstance(procedure.code, Body):
        yield (NOTHING,) * width
        return
    statements = [*walk(procedure.code.statements)]
    moves = [move for each in statements if isinstance(each, Leave) for move in each.moves]
    changed = {each.slot for each in (*statements, *moves) if isinstance(each, Assign)}
    slots = [NOTHING if slot in changed else held for slot, held in enumerate(record)]
    yield from (computed(each.values, slots) for each in statements if isinstance(each, Put) and each.target == stream)
