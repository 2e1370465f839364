// The list of windows, and one window's rows: live, filtered, sorted and paged by the service.

import { go, here, link, pageNumber } from "../address.js";
import { call, path } from "../api.js";
import { h } from "../dom.js";
import { parseExact, textOf } from "../exact.js";
import { FILTER_HELP, termsOf } from "../filters.js";
import { bytes, count, counted, grouped } from "../format.js";
import { Live } from "../live.js";
import { element, isReadable, service } from "../service.js";
import { badge, button, card, crumb, dataColumn, empty, failure, heading } from "../widgets.js";
import { loading, number, pager, prose, table, text } from "../widgets.js";
import { traceLink } from "./trace.js";

const PAGE_ROWS = 50;
const REFRESH_MS = 1000;
const filterName = (column) => `where.${column.name}`;

export function windows(visit) {
  if (visit.name === undefined) return index;
  return isReadable(element(visit.name)) ? rowsOf(element(visit.name), visit) : () => noWindow(visit.name);
}

export function noWindow(name) {
  const all = h("a", { href: link(["windows"]) }, "See those that it has.");
  return card(null, null, empty(`There is no window ${name} to read`, "The program may have changed. ", all));
}

function index() {
  const readable = service.program.elements.filter(isReadable);
  const size = (each) => service.status.windows[each.name];
  const columns = [
    text("Window", (each) => h("a", { href: link(["windows", each.name]) }, each.name)),
    text("Kind", (each) => (each.access === "input" ? "Reference data" : "Result")),
    prose(
      "Key",
      (each) =>
        each.columns
          .filter((column) => column.is_key)
          .map((column) => column.name)
          .join(", ") || "–",
    ),
    number("Rows", (each) => count(size(each)?.rows)),
    number("Memory", (each) => bytes(size(each)?.bytes)),
  ];
  const none = empty("No windows", "This program keeps no rows that can be read. Query its streams with SQL.");
  return [
    heading("Windows", "Balances, totals and reference data, as they stand now"),
    card(null, null, readable.length ? table("Windows", columns, readable) : none),
  ];
}

function rowsOf(window, visit) {
  let isPaused = false;
  let commit = null;

  async function load(signal, isRefresh) {
    const { query } = here();
    const body = {
      where: window.columns.flatMap((column) => termsOf(column, query.get(filterName(column)) ?? "")),
      sort: query.has("sort") ? [{ column: query.get("sort"), descending: query.has("descending") }] : [],
      offset: (pageNumber() - 1) * PAGE_ROWS,
      limit: PAGE_ROWS,
      sums: query.has("sums"),
      commit: isRefresh ? null : commit, // Turning a page need not wait for a new copy.
    };
    const { rows, sums, ...figures } = await call(path("pages", window.name), { body, signal, parse: parseExact });
    const page = Object.fromEntries(Object.entries(figures).map(([name, value]) => [name, Number(textOf(value))]));
    commit = page.commit;
    return { ...page, rows, sums, number: body.offset / PAGE_ROWS + 1 };
  }

  const pause = (page) => (isPaused ? null : Math.max(REFRESH_MS, 1000 * (page?.renewed_in_seconds ?? 0)));
  const live = new Live(visit, load, pause).follow();

  function togglePause() {
    isPaused = !isPaused;
    if (isPaused && !live.isLoading) live.stop();
    else live.start(!isPaused);
  }

  return () => {
    const page = live.value;
    const hasSums = here().query.has("sums");
    return [
      heading(
        [crumb("Windows", link(["windows"])), window.name],
        page ? `${counted(page.rows_in_all, "row")} at commit ${count(page.commit)}${pace(page, isPaused)}` : "\u00a0",
        live.isLoading
          ? badge("busy", "loading")
          : isPaused
            ? badge("plain", "paused")
            : !live.error && badge("good", "live"),
        button(isPaused ? "Resume" : "Pause", togglePause),
        button("Sums", () => go({ sums: hasSums ? null : 1 }), { "aria-pressed": String(hasSums) }),
        h("a.button", { href: link(["dataflow"], { show: window.name }) }, "Source"),
      ),
      failure(live.error),
      card(null, null, grid(window, page), page ? below(page) : live.isLoading && loading()),
      h("p.note", `${FILTER_HELP} Choose a row to see the events behind it.`),
    ];
  };
}

function pace(page, isPaused) {
  return 1000 * page.renewed_in_seconds > REFRESH_MS && !isPaused ? " · too large to renew every second" : "";
}

function grid(window, page) {
  const columns = window.columns.map((column) => ({ ...dataColumn(column), ...sorter(column) }));
  const events = number(h("span.unseen", "Events"), (row) => h("a", { href: traceLink(window, row) }, "Events"));
  const cells = (tag, content) =>
    window.columns.map((each, index) => h(`${tag}.${columns[index].kind}`, content(each)));
  const sum = ({ name }) => name in page.sums && grouped(page.sums[name]);
  const open = (row) => (event) => {
    if (!event.target.closest("a") && getSelection().isCollapsed) location.hash = traceLink(window, row);
  };
  return table(window.name, [...columns, events], page?.rows ?? [], {
    isTall: true,
    head: h("tr.filters", cells("td", filter), h("td")),
    foot: page?.sums && h("tr", cells("td", sum), h("td.number.note", `Sum of ${counted(page.matching, "row")}`)),
    rowAttributes: (row) => ({ class: "choosable", onclick: open(row) }),
  });
}

function sorter({ name, type, is_key: isKey }) {
  const { query } = here();
  const way = query.get("sort") === name && (query.has("descending") ? "descending" : "ascending");
  const next = { sort: way === "descending" ? null : name, descending: way === "ascending" ? 1 : null, page: null };
  const title = button([name, isKey && h("span.tag", "key")], () => go(next), {
    kind: "sort",
    "aria-label": `Sort by ${name}`,
  });
  return { title, attributes: { title: type, "aria-sort": way } };
}

function filter(column) {
  return h("input", {
    "aria-label": `Filter ${column.name}`,
    placeholder: "Filter",
    size: 8,
    spellcheck: "false",
    value: here().query.get(filterName(column)) ?? "",
    onchange: (event) => go({ [filterName(column)]: event.target.value, page: null }),
  });
}

function below(page) {
  const [title, advice] = page.matching
    ? ["This page is past the last", "Go back to an earlier one."]
    : page.rows_in_all
      ? ["No row passes the filter", `The window has ${counted(page.rows_in_all, "row")}.`]
      : ["No rows yet", "They appear here as events post."];
  const place = { page: page.number, size: PAGE_ROWS, shown: page.rows.length, total: page.matching };
  return [!page.rows.length && empty(title, advice), pager(place)];
}
