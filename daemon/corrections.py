"""The records with which filed events are retried: as they were, with some values corrected, or replaced whole.

A record is filed typed, so a retry does not depend on the format that it came in. A correction goes through JSON.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import msgspec
import pyarrow as pa

from postline.adapters import formats
from postline.adapters.formats import encode
from postline.daemon.interventions import Intervention
from postline.daemon.register import Filed, by_input, in_order
from postline.views.events import Op
from postline.views.faults import did_you_mean
from postline.views.plan.program import Element, Program

Fields = Mapping[str, msgspec.Raw]  # Numbers stay as they were spelled.
_decoder = cache(formats.decoder)
_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_UNREAD = "its record could not be read, so a retry needs corrected values or a whole record"
_UNMENDABLE = "its original is not a JSON object with the input's own columns, so a retry needs a whole record"


class _Unfit(Exception):
    """Why an event cannot be retried in this way."""


@dataclass(frozen=True)
class Correction:
    fields: Fields
    is_whole: bool


def retry_of(
    program: Program, filed: Filed, chosen: pa.Table, correction: Correction | None
) -> tuple[Intervention, dict[int, str]]:
    """For some rows of the register. Also gives, by event, why any were left out."""
    import pyarrow.compute as pc

    records, fit, unfit = {}, [chosen.slice(0, 0)], dict[int, str]()
    for name, own in by_input(chosen):
        if name not in filed.records:
            unfit |= dict.fromkeys(own["event"].to_pylist(), "a clock generated it, so it can only be dropped")
            continue
        found = filed.records[name].find(in_order(own["event"]))
        found = found.take(pc.index_in(own["event"], value_set=found["_event"])).drop_columns("_event")
        old = found.combine_chunks().to_batches()[0]
        if correction:
            new, originals, reasons = _corrected(program[name], own, old, correction)
            own = own.set_column(own.column_names.index("original"), "original", originals)
        else:
            new, unread = old, pc.indices_nonzero(pc.equal(old["_op"], int(Op.REFUSED)))
            reasons = dict.fromkeys(unread.to_pylist(), _UNREAD)
        if reasons:
            unfit |= {own["event"][row].as_py(): reason for row, reason in reasons.items()}
            is_fit = pa.array([row not in reasons for row in range(own.num_rows)])
            own, new = own.filter(is_fit), new.filter(is_fit)
        if not program[name].is_window:
            new = new.set_column(new.num_columns - 1, "_op", pa.repeat(pa.scalar(Op.RETRY, pa.uint8()), new.num_rows))
        records[name] = new
        fit.append(own)
    chosen = pa.concat_tables(fit).sort_by(chosen.column_names[0])
    first = pc.replace_substring_regex(chosen["position"], r" \(retry of \d+\)$", "")
    positions = pc.binary_join_element_wise(first, " (retry of ", chosen["event"].cast(pa.string()), ")", "")
    chosen = chosen.set_column(chosen.column_names.index("position"), "position", positions)
    return Intervention({}, chosen=chosen, is_retry=True, records=records), unfit


def _corrected(
    element: Element, filed: pa.Table, old: pa.RecordBatch, correction: Correction
) -> tuple[pa.RecordBatch, pa.Array, dict[int, str]]:
    """The new records, each as JSON, and by row the reasons why any will not do."""
    texts, reasons = [], dict[int, str]()
    spelled = encode.json_rows(element.columns, old).to_pylist()
    for row, original in enumerate(filed["original"].to_pylist()):
        try:
            fields = correction.fields
            if not correction.is_whole:
                fields = _mended(element, _as_it_was(element, old, row, spelled[row], original), fields)
        except _Unfit as unfit:
            fields, reasons[row] = {}, str(unfit)
        texts.append(msgspec.json.format(msgspec.json.encode(fields), indent=-1))
    decoded = _decoder(element).decode(formats.split_lines(b"\n".join(texts))[0])
    for refusal in decoded.refusals.to_pylist():
        reasons.setdefault(refusal["row"], refusal["reason"])
    codes = filed["code"].to_pylist() if "code" in filed.column_names else [None] * len(texts)
    for column in () if element.is_window else element.key_columns:
        ids = zip(old[column.name].to_pylist(), decoded.records[column.name].to_pylist(), codes, strict=True)
        for row, (was, now, code) in enumerate(ids):
            if was is not None and was != now and code != "id_reused":  # Or the sender could post it a second time.
                reasons.setdefault(row, f"a retry keeps its id, so {column.name} must stay {was}")
    return decoded.records, pa.array(texts, pa.large_binary()), reasons


def _as_it_was(element: Element, old: pa.RecordBatch, row: int, spelled: bytes, original: bytes) -> Fields:
    if (op := Op(old["_op"][row].as_py())) is Op.REFUSED:
        return _read_again(element, original)
    fields = _fields(spelled)
    if op is Op.UPDATE:
        givens = zip(fields.items(), old["_given"][row].as_py(), strict=True)
        fields = {name: value for (name, value), is_given in givens if is_given}
    return fields | {"_op": msgspec.Raw(f'"{op.name.lower()}"')} if element.is_window else fields


def _read_again(element: Element, original: bytes) -> Fields:
    try:
        fields, count = _fields(original), json.loads(original, object_pairs_hook=len, parse_int=str)
    except (ValueError, RecursionError):
        raise _Unfit(_UNMENDABLE) from None
    names, columns = {name.lower() for name in fields}, {column.name.lower() for column in element.columns}
    # With both strange fields and missing ones, its source may have been mapping one to the other.
    if count != len(names) or (names - columns - {"_op"} and columns - names):
        raise _Unfit(_UNMENDABLE)
    return fields


def _mended(element: Element, fields: Fields, values: Fields) -> Fields:
    names = [*(column.name for column in element.columns), "_op"]
    for name in values:
        if name.lower() not in map(str.lower, names):
            raise _Unfit(f"{element.name} has no column {name}.{did_you_mean(name, names)}".removesuffix("."))
    replaced = {name.lower() for name in values}
    return {name: value for name, value in fields.items() if name.lower() not in replaced} | dict(values)
