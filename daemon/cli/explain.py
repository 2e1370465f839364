"""`postline explain`: a program's dataflow, what it keeps, and where an event can stop."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from postline.daemon.cli.tables import printable, table

if TYPE_CHECKING:
    from postline.views.explain.elements import Description
    from postline.views.explain.growth import Growth
    from postline.views.explain.phases import Phases
    from postline.views.explain.refusals import Refusal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the program's folder")
    parser.add_argument("--plan", action="store_true", help="add the plan: each element's columns and steps")
    parser.add_argument("--ir", action="store_true", help="add the LLVM IR that runs it, before optimisation")
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")


def run(arguments: argparse.Namespace) -> int:
    from postline.daemon.configuration import load_program
    from postline.views.explain.elements import describe
    from postline.views.explain.growth import growth
    from postline.views.explain.listing import listing
    from postline.views.explain.phases import phases
    from postline.views.explain.refusals import refusals
    from postline.views.plan.derived import with_indexes

    program = load_program(arguments.folder)
    elements, growing, stops = describe(program), growth(program), refusals(program)
    split = phases(program)
    extras = {"plan": list(listing(with_indexes(program)))} if arguments.plan else {}
    if arguments.ir:
        from postline.views.engine import Engine

        extras["ir"] = Engine(program).ir().splitlines()
    if arguments.json:
        found = {"elements": elements, "growth": growing, "refusals": stops, "split": split, **extras}
        print(json.dumps(found, indent=2, default=asdict))
        return 0
    sections = {"Dataflow": _dataflow(elements), "Grows without bound": _growth(growing), **_refusals(stops)}
    sections["Split"] = _split(split)
    sections |= {"Plan" if name == "plan" else "IR": iter(lines) for name, lines in extras.items()}
    for number, (title, lines) in enumerate(sections.items()):
        print("\n" * bool(number) + title, *(f"  {printable(line)}".rstrip() for line in lines), sep="\n")
    return 0


def _dataflow(elements: Sequence[Description]) -> Iterator[str]:
    for element in elements:
        traits = [f"part of {element.part_of}"] if element.part_of else []
        traits += [f"key ({', '.join(element.key)})"] if element.key else []
        traits += ["keeps no rows"] if element.kind == "window" and not element.keeps_rows else []
        traits += ["can be deferred"] if element.is_deferrable else []
        yield ", ".join([f"{element.name}: {element.access} {element.kind}", *traits])
        if element.reads:
            yield f"    {element.operator} of {', '.join(element.reads)}"
        if element.posted_from:
            yield f"    posted to from {', '.join(element.posted_from)}"
        yield from (f"    looks up {way}" for way in element.looks_up)
        yield from (f"    index: {index}" for index in element.indexes)


def _growth(growing: Sequence[Growth]) -> Iterator[str]:
    for each in growing:
        followers = f", and with it grow {', '.join(each.followers)}" if each.followers else ""
        yield from (f"{each.element} keeps {each.keeps}{followers}.", f"    {each.bound}")
    yield "As in any program, each rejected event is kept, and the log keeps every event on disk."


def _refusals(stops: Sequence[Refusal]) -> dict[str, Iterator[str]]:
    rows = [{"code": s.verdict, "at": s.element, "when": s.when, "events of": ", ".join(s.inputs)} for s in stops]
    parks = [{name: row[name] for name in row if name != "code"} for row in rows if row["code"] == "parked"]
    rejects = [row for row in rows if row["code"] != "parked"]
    always = "Any event can be unreadable, have a bad_value, overflow (arithmetic) or be too_large."
    return {
        "Can park": iter(table(parks).split("\n") if parks else ["Nowhere."]),
        "Can be rejected": iter([*(table(rejects).split("\n") if rejects else ()), always]),
    }


def _split(split: Phases) -> Iterator[str]:
    if split.faults:
        yield "It runs on one shard only, because:"
        yield from (f"    {each.file}:{each.line}:{each.column}: {each.message}" for each in split.faults)
        return
    yield "Extract phase, on each shard:"
    yield from (f"    takes {name} by ({', '.join(key)})" for name, key in split.keys.items())
    yield from (f"    takes all of {name}" for name in split.shared)
    yield from (f"    publishes its own rows of {name}" for name in split.sharded)
    for each in split.partials:
        yield f"    hands over {each.name}: its {each.holds} of {each.of}"
    yield "Format phase, once:"
    yield from (f"    takes all of {name}" for name in split.shared)
    yield from (f"    merges {each.name}" for each in split.partials)
    yield from (f"    publishes {name}" for name in split.formatted)
    yield from () if split.shared or split.partials or split.formatted else ["    has nothing to do"]
