// The events behind one row, newest first, each with what it added and what the row then came to.

import { here, link } from "../address.js";
import { Failure, linesOf, path, request } from "../api.js";
import { h } from "../dom.js";
import { isExact, isNumeric, parseExact, subtract, textOf } from "../exact.js";
import { count, counted, instant } from "../format.js";
import { Live } from "../live.js";
import { element, isReadable } from "../service.js";
import { badge, button, card, crumb, datum, empty, failure, fields, figure, heading } from "../widgets.js";
import { loading, number, pager, table, text } from "../widgets.js";
import { noWindow } from "./windows.js";

const PAGE_ROWS = 50;
const KEPT_MAX = 5000;
const CAUSES = { clock: "The clock", program: "A new program", opening: "Opening amount" };

/** Where some of the key is hidden, the row is picked out by those of its values that are least likely to move. */
export function traceLink(window, row) {
  const hasKey = window.columns.some((column) => column.is_key);
  const picks = (column) => column.is_key || (!window.shows_key && !(hasKey && isNumeric(column.type)));
  const pair = ({ name }) => (row[name] === null ? ["_null", name] : [name, textOf(row[name])]);
  return link(["trace", window.name], window.columns.filter(picks).map(pair));
}

export function trace(visit) {
  const window = element(visit.name);
  if (!isReadable(window)) return () => noWindow(visit.name);
  let [seen, page] = [0, 1];

  async function load(signal) {
    let kept = [];
    [seen, page] = [0, 1];
    for await (const lines of linesOf(await request(`${path("trace", window.name)}?${here().query}`, { signal }))) {
      kept = kept.concat(lines).slice(-KEPT_MAX - 1);
      seen += lines.length;
      visit.redraw();
    }
    const [last, ...changes] = kept.reverse().map(parseExact);
    if (!last?.total) throw new Failure(500, last?.error ?? "The trace was cut short.");
    return { total: last.total, changes: withRunningSums(window, changes, last.total.sum) };
  }

  const live = new Live(visit, load).follow();
  const turn = (to) => {
    page = to;
    visit.redraw();
  };

  return () => {
    const key = Object.fromEntries(
      [...here().query].map(([name, value]) => (name === "_null" ? [value, null] : [name, value])),
    );
    const title = [crumb("Windows", link(["windows"])), crumb(window.name, link(["windows", window.name])), "Events"];
    const tool = live.isLoading ? button("Stop", () => live.stop()) : button("Trace again", () => live.start());
    const found = !live.isLoading && live.value;
    return [
      heading(title, fields(key), tool),
      !live.isLoading && failure(live.error),
      live.isLoading && card(null, null, loading(`Replaying the log. ${counted(seen, "change")} so far…`)),
      found && [summary(window, found.total), changesOf(window, found, page, turn)],
    ];
  };
}

/** Worked backwards from the sum of all, since the oldest changes may not have been kept. */
function withRunningSums(window, changes, sum) {
  const exact = window.columns.filter(({ name, type }) => name in sum && isExact(type));
  let after = new Map(exact.map(({ name }) => [name, textOf(sum[name])]));
  return changes.map((change) => {
    const line = { ...change, after };
    after = new Map([...after].map(([name, value]) => [name, subtract(value, textOf(change.added[name]))]));
    return line;
  });
}

function summary(window, { commit, changes, sum, row }) {
  const amount = ({ name, type }) => {
    const agrees = row && textOf(row[name] ?? "0") === textOf(sum[name]);
    const note = agrees
      ? badge("good", "equals the sum of its events")
      : ["Its events add up to ", datum(sum[name], type)];
    return figure(name, row ? datum(row[name], type) : "No row", note);
  };
  return h(
    "dl.card.figures",
    window.columns.filter(({ name }) => name in sum).map(amount),
    figure("Changes", count(Number(textOf(changes))), `Up to commit ${count(Number(textOf(commit)))}`),
  );
}

function changesOf(window, { total, changes }, page, turn) {
  if (!changes.length) return card(null, null, empty("No event has changed this row", "Check the key in the address."));
  const amounts = window.columns.filter(({ name }) => name in total.sum);
  const main = amounts.find(({ type }) => type.startsWith("DECIMAL")) ?? amounts.find(({ type }) => isExact(type));
  const columns = [
    number("Event", (line) => (line.event === null ? "–" : textOf(line.event))),
    text("Posted (UTC)", (line) => h("span", { title: `Commit ${textOf(line.commit)}` }, instant(line.time))),
    text("Input", (line) => line.input ?? CAUSES[line.cause]),
    number("Rules", (line) => `v${textOf(line.version)}`),
    ...amounts.flatMap(({ name, type }) => [
      number(`Change in ${name}`, (line) => datum(line.added[name], type)),
      ...(name === main?.name ? [number(`${name} after`, (line) => datum(line.after.get(name), type))] : []),
    ]),
  ];
  const shown = changes.slice((page - 1) * PAGE_ROWS, page * PAGE_ROWS);
  const isCut = Number(textOf(total.changes)) > changes.length;
  const note = isCut && h("span.note", " · These are the latest. ", h("code", "postline trace"), " lists all.");
  const place = { page, size: PAGE_ROWS, shown: shown.length, total: changes.length, turn };
  return card(null, null, table("Events", columns, shown, { detail: evidence }), pager(place, note));
}

function evidence({ record, references, more_references: hasMore }) {
  const reference = ({ window, row }) =>
    h("span.reference", h("span.tag", { title: "A row that it looked up" }, window), " ", fields(row));
  return [
    record && h("div", fields(record)),
    references.map(reference),
    hasMore && h("div.note", "It looked up more."),
  ];
}
