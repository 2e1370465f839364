"""A request's JSON Lines as an arrival, and its entry as the reply. Both block, so they run off the event loop."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cache, partial

import msgspec
import pyarrow as pa
from aiohttp import web

from postline.adapters import formats
from postline.adapters.arrivals import Arrival
from postline.adapters.formats import encode
from postline.daemon.http.address import BODY_BYTES_MAX, BODY_LINES_MAX
from postline.daemon.http.replies import Refusal, read_body
from postline.daemon.register import code_names
from postline.daemon.surroundings import run_on
from postline.views.events import Outcome
from postline.views.plan.program import Element
from postline.views.plan.types import BIGINT, TEXT, Column

_OUTCOME_COLUMNS = (Column("line", BIGINT), Column("outcome", TEXT), Column("code", TEXT), Column("reason", TEXT))
_OUTCOME_NAMES = [outcome.name.lower() for outcome in Outcome]
_SPLITS = "`postline post` splits longer files."
_decoder = cache(formats.decoder)


@dataclass(frozen=True)
class Post:
    arrival: Arrival
    lines: pa.Array  # Each record's line in the body.

    def reply(self, commit: int, answers: pa.Table) -> bytes:
        counts = dict.fromkeys(_OUTCOME_NAMES, 0) | {"posted": len(self.lines)}
        listed = b""
        if answers.num_rows > answers["row"].null_count:
            own = answers.filter(answers["row"].is_valid())  # The rest are retries of events that were parked.
            outcomes = pa.array(_OUTCOME_NAMES).take(own["outcome"])
            counts["posted"] -= own.num_rows
            counts |= {each["values"]: each["counts"] for each in outcomes.value_counts().to_pylist()}
            columns = [self.lines.take(own["row"]).cast(pa.int64()), outcomes, code_names(own["code"]), own["reason"]]
            table = pa.table(columns, names=[column.name for column in _OUTCOME_COLUMNS])
            listed = b"".join(encode.json_lines(_OUTCOME_COLUMNS, table))[:-1].replace(b"\n", b",")
        return msgspec.json.encode({"commit": commit, **counts, "outcomes": msgspec.Raw(b"[%b]" % listed)}) + b"\n"


async def receive_post(request: web.Request, element: Element, background: Executor) -> Post:
    body = await read_body(request, BODY_BYTES_MAX, _SPLITS)
    return await run_on(background, partial(read_post, element, body))


def read_post(element: Element, body: bytes) -> Post:
    if body.count(b"\n", 0, -1) >= BODY_LINES_MAX:
        raise Refusal(413, f"A request may have {BODY_LINES_MAX:,} lines. {_SPLITS}")
    messages, lines = formats.split_lines(body)

    def positions(rows: pa.Array) -> pa.Array:
        import pyarrow.compute as pc

        return pc.binary_join_element_wise("http", lines.take(rows).cast(pa.string()), ":")

    part = formats.part(_decoder(element).decode(messages), messages, positions)
    return Post(Arrival({element.name: part}), lines)
