// A box for one SELECT over the windows and streams, and its result.

import { here, link } from "../address.js";
import { linesOf, path, request } from "../api.js";
import { h } from "../dom.js";
import { columnsOf, parseExact } from "../exact.js";
import { count, counted, duration } from "../format.js";
import { Live } from "../live.js";
import { isReadable, service } from "../service.js";
import { button, card, dataColumn, empty, heading, loading, notice, pager, table } from "../widgets.js";

const PAGE_ROWS = 100;
const KEPT_MAX = 10000;

export function sql(visit) {
  let page = 1;

  async function load(signal) {
    const { query } = here();
    if (!query.get("q")?.trim()) return null;
    const body = { sql: query.get("q"), as_of: query.get("as_of") || null };
    const began = performance.now();
    const response = await request(path("query"), { body, signal, headers: { "Postline-Types": "first" } });
    const lines = [];
    let total = -1; // The first line has the types.
    for await (const some of linesOf(response)) {
      for (const line of some) if (total++ < KEPT_MAX) lines.push(line);
    }
    page = 1;
    const [commit, seconds] = [Number(response.headers.get("Postline-Commit")), (performance.now() - began) / 1000];
    return { columns: columnsOf(lines.shift()), lines, total, commit, seconds };
  }

  const live = new Live(visit, load).follow();

  function onsubmit(event) {
    event.preventDefault();
    const before = location.hash;
    location.hash = link(
      ["sql"],
      [...new FormData(event.target)].filter(([, value]) => value),
    );
    if (location.hash === before) live.start();
  }

  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form.requestSubmit();
  }

  function turn(to) {
    page = to;
    visit.redraw();
  }

  return () => {
    const { query } = here();
    const example = `SELECT * FROM ${service.program.elements.findLast(isReadable)?.name ?? "…"} LIMIT 100`;
    const box = { name: "q", rows: 6, "aria-label": "Query", placeholder: example, spellcheck: "false", onkeydown };
    const asOf = { name: "as_of", "aria-label": "As of", placeholder: "As of a commit, date or time", size: 26 };
    const tools = [
      h("button.primary", "Run"),
      button("Stop", () => live.stop(), { isOff: !live.isLoading }),
      h("input", { ...asOf, value: query.get("as_of") ?? "" }),
      h("span.note", "Ctrl+Enter runs it"),
    ];
    const answer = live.error
      ? notice("bad", h("pre", live.error.message))
      : live.value && result(live.value, page, turn);
    return [
      heading("SQL", "One SELECT in DuckDB's dialect, read from one commit. It can change nothing."),
      h("form.card.editor", { onsubmit }, h("textarea", box, query.get("q") ?? ""), h("div.tools", tools)),
      live.isLoading ? card(null, null, loading("Running…")) : (answer ?? catalogue()),
    ];
  };
}

function result({ columns, lines, total, commit, seconds }, page, turn) {
  const rows = lines.slice((page - 1) * PAGE_ROWS, page * PAGE_ROWS).map(parseExact);
  const cut =
    total > lines.length && h("span.note", " · These are the first. ", h("code", "postline query"), " gives all.");
  const inexact = columns.some(({ type }) => type === "DOUBLE") && h("span.note", " · DOUBLE columns are not exact.");
  return card(
    "Result",
    `${counted(total, "row")} at commit ${count(commit)}, in ${duration(seconds)}`,
    table("Result", columns.map(dataColumn), rows, { isTall: true }),
    total
      ? pager({ page, size: PAGE_ROWS, shown: rows.length, total: lines.length, turn }, cut, inexact)
      : empty("No rows"),
  );
}

function catalogue() {
  const columns = [
    {
      title: "Name",
      cell: ({ name }) => h("a", { href: link(["sql"], { q: `SELECT * FROM "${name}" LIMIT 100` }) }, name),
    },
    { title: "Kind", cell: (each) => each.kind },
    { title: "Columns", kind: "wrap", cell: (each) => h("span.note", each.columns.map(({ name }) => name).join(", ")) },
  ];
  const readable = service.program.elements.filter((each) => each.access !== "local");
  return card(
    "What can be queried",
    "Streams also have _commit, _logged_at and _event",
    table("Tables", columns, readable),
  );
}
