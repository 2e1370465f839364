"""EBCDIC records with a binary, a text, a packed and a Db2 timestamp field, beside `struct` and `codecs`."""

import struct
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa

from benchmarks.ways.harness import Case, Payment
from benchmarks.ways.rigs import serving
from postline.adapters import formats
from postline.adapters.arrivals import Arrival
from postline.adapters.formats.mainframe import MainframeDecoder, Plan

_COPYBOOK = """
01 PAYMENT.
   05 ID      PIC S9(18) COMP.
   05 ACCOUNT PIC X(12).
   05 AMOUNT  PIC S9(9)V99 COMP-3.
   05 AT      PIC X(26).
"""
_RECORD = struct.Struct(">q12s6s26s")


def _records(batch):
    return b"".join(
        _RECORD.pack(
            each.id,
            each.account.ljust(12).encode("cp037"),
            bytes.fromhex(f"{int(each.amount * 100):011}{0 if batch.is_bad(each.id) else 'c'}"),
            f"{each.at:%Y-%m-%d-%H.%M.%S.%f}".encode("cp037"),
        )
        for each in batch.payments
    )


async def ours(trial):
    (copybook := trial.folder / "payment.cpy").write_text(_COPYBOOK)
    async with serving(trial) as rig:
        decoder = MainframeDecoder(Plan(rig.program["payments"], copybook, "cp037", {}))
        for batch in trial.batches():
            data = _records(batch)
            with trial.timed():
                records, _ = decoder.cut(data, is_last=True)
                part = formats.part(decoder.decode(records), records, lambda rows: rows.cast(pa.string()))
                await rig.post(Arrival({"payments": part}))


def _payment(number, account, amount, at):
    digits, time = amount.hex(), at.decode("cp037")
    value = Decimal(f"{'-' * (digits[-1] == 'd')}{digits[:-1]}e-2")
    instant = datetime.fromisoformat(time.replace(".", ":", 2)).replace(tzinfo=UTC)
    return Payment(number, account.decode("cp037").rstrip(), value, instant)


async def plain(trial):
    for batch in trial.batches():
        data = _records(batch)
        with trial.timed():
            payments = [_payment(*fields) for fields in _RECORD.iter_unpack(data)]
            trial.sync(data)
        if payments != batch.payments:
            raise SystemExit("The plain script misread the records.")


CASES = [Case("copybook", ours, plain, with_bad_records=True)]
