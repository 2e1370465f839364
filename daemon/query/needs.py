"""Which of a stream's records a query can do without, going by the filters that DuckDB pushes down to its scans.

The query is planned over empty tables, without statistics, so that only its own text narrows a scan. DuckDB still
applies every filter to what it is given. So whatever is not understood here costs time, and never changes a result.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from postline.daemon.query.messages import ALL, Need, Span, Table

_ORDINALS = ("BIGINT", "DATE", "TIMESTAMP WITH TIME ZONE")  # A plan spells these as the integers that Arrow holds.
_BOUNDS = {  # How far from the constant the least and the greatest value lie.
    "COMPARE_EQUAL": (0, 0),
    "COMPARE_GREATERTHAN": (1, None),
    "COMPARE_GREATERTHANOREQUALTO": (0, None),
    "COMPARE_LESSTHAN": (None, -1),
    "COMPARE_LESSTHANOREQUALTO": (None, 0),
}
Node = Mapping[str, Any]


def nodes(tree: object) -> Iterator[Node]:
    """Every object in a JSON document."""
    waiting = [tree]
    while waiting:
        if isinstance(each := waiting.pop(), dict):
            yield each
            waiting += reversed(each.values())
        elif isinstance(each, list):
            waiting += reversed(each)


def need_of(stream: Table, plan: Node) -> Need:
    """What all the scans of a stream need between them."""
    scans = [
        _of_scan(node)
        for node in nodes(plan)
        if node.get("type") == "LOGICAL_GET" and node.get("function_data", {}).get("table") == stream.name
    ]
    if not scans:
        return Need([column.name for column in stream.columns], {})
    bounded = set.intersection(*(set(scan.spans) for scan in scans))
    spans = {name: _hull([scan.spans[name] for scan in scans]) for name in bounded}
    return Need({name for scan in scans for name in scan.columns}, spans)


def _of_scan(scan: Node) -> Need:
    names = dict(enumerate(scan["names"]))  # A row's id has an index too, beyond these.
    read, spans = scan.get("column_indexes", ()), {}
    for test in scan.get("table_filters", {}).get("filters", ()) if scan.get("table_filters_by_projection") else ():
        column = read[test["key"]]
        if column["index_type"] == "FULL_READ" and column["index"] in names:
            kind = scan["returned_types"][column["index"]]["id"]
            if kind in _ORDINALS and (span := _span(test["value"], kind)) != ALL:
                spans[names[column["index"]]] = span
    return Need({names[column["index"]] for column in read if column["index"] in names}, spans)


def _span(test: Node, kind: str) -> Span:
    match test.get("filter_type"):
        case "LEGACY_CONSTANT_COMPARISON":
            return _beside(test["constant"], kind, *_BOUNDS.get(test["comparison_type"], (None, None)))
        case "LEGACY_IN_FILTER":
            return _hull([_beside(value, kind, 0, 0) for value in test["values"]])
        case "LEGACY_OPTIONAL_FILTER" if "child_filter" in test:
            return _span(test["child_filter"], kind)
        case "LEGACY_CONJUNCTION_OR":
            return _hull([_span(each, kind) for each in test["child_filters"]])
        case "LEGACY_CONJUNCTION_AND":
            lows, highs = zip(*(_span(each, kind) for each in test["child_filters"]), strict=True)
            return max(lows), min(highs)
    return ALL


def _beside(constant: Node, kind: str, low: int | None, high: int | None) -> Span:
    if constant["is_null"] or constant["type"]["id"] != kind:
        return ALL
    value = constant["value"]
    return ALL[0] if low is None else value + low, ALL[1] if high is None else value + high


def _hull(spans: Collection[Span]) -> Span:
    return min(low for low, _ in spans), max(high for _, high in spans)
