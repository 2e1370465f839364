// The parts that pages are made of.

import { go } from "./address.js";
import { h } from "./dom.js";
import { isNumeric, textOf } from "./exact.js";
import { capital, count, grouped, shortened } from "./format.js";

const CELL_LENGTH_MAX = 200;
const HINT_LENGTH_MAX = 4000;

export function heading(title, note, ...tools) {
  return h("header.heading", h("div", h("h1", title), note && h("p.note", note)), h("div.tools", tools));
}

export const crumb = (title, href) => [
  h("a.crumb", { href }, title),
  h("span.crumb", { "aria-hidden": "true" }, " / "),
];

export function card(title, aside, ...content) {
  return h("section.card", title && h("header", h("h2", title), h("div.note", aside)), content);
}

/** A tone is "good", "warn", "bad", "busy" or "plain". The words always say it too. */
export const badge = (tone, words) => h(`span.badge.${tone}`, capital(words.replaceAll("_", " ")));
export const notice = (tone, ...content) =>
  h(`div.notice.${tone}`, { role: tone === "bad" ? "alert" : "status" }, content);
export const empty = (title, ...advice) => h("div.empty", h("strong", title), h("p", advice));
export const failure = (error) => error && notice("bad", h("span.verbatim", error.message));
export const loading = (words = "Loading…") => h("div.empty", { role: "status" }, h("p", words));
export const figure = (label, value, note) => h("div.figure", h("dt", label), h("dd", value), h("dd.note", note));

/** One that is off can still be focused, so that the keyboard does not lose its place. */
export function button(words, onclick, { isOff = false, kind = "plain", ...attributes } = {}) {
  const state = { type: "button", "aria-disabled": isOff && "true", onclick: isOff ? null : onclick };
  return h(`button.${kind}`, { ...state, ...attributes }, words);
}

export function choice(label, chosen, options, onchoose) {
  const option = ([value, words]) => h("option", { value, selected: value === chosen }, words);
  return h("select", { "aria-label": label, onchange: (event) => onchoose(event.target.value) }, options.map(option));
}

/** Each column is `{title, cell(row), kind}`, of the kind "number", "wrap" or "text". A `detail` goes under a row. */
export function table(label, columns, rows, { head, foot, detail, isTall, rowAttributes = () => ({}) } = {}) {
  const kindOf = (column) => column.kind ?? "text";
  const title = (column) => h(`th.${kindOf(column)}`, { scope: "col", ...column.attributes }, column.title);
  const cells = (row) => columns.map((column) => h(`td.${kindOf(column)}`, column.cell(row)));
  const under = (content) => content && h("tr.detail", h("td"), h("td.wrap", { colspan: columns.length - 1 }, content));
  return h(
    isTall ? "div.scroller.tall" : "div.scroller",
    h(
      "table",
      { "aria-label": label },
      h("thead", h("tr", columns.map(title)), head),
      h(
        "tbody",
        rows.map((row) => [h("tr", rowAttributes(row), cells(row)), under(detail?.(row))]),
      ),
      foot && h("tfoot", foot),
    ),
  );
}

export const text = (title, cell) => ({ title, cell });
export const number = (title, cell) => ({ title, cell, kind: "number" });
export const prose = (title, cell) => ({ title, cell, kind: "wrap" });

export function dataColumn({ name, type }) {
  const kind = isNumeric(type) ? "number" : "text";
  return { title: name, kind, attributes: { title: type }, cell: (row) => datum(row[name], type) };
}

/** A BIGINT gets no commas, since it is as often an id or a year as an amount. */
export function datum(value, type = "TEXT") {
  if (value === null || value === undefined) return h("span.null", "NULL");
  if (value === "") return h("span.null", "empty");
  if (!isNumeric(type)) return userText(textOf(value));
  return /^(DECIMAL|HUGEINT)/.test(type) ? grouped(textOf(value)) : textOf(value);
}

/** Isolated, so that a mark of direction in it cannot turn its neighbours round. */
export function userText(words, length = CELL_LENGTH_MAX) {
  return h("bdi", { title: words.length > length && shortened(words, HINT_LENGTH_MAX) }, shortened(words, length));
}

export function fields(record) {
  return Object.entries(record).map(([name, value]) => [h("span.field", h("span.note", name), " ", datum(value)), " "]);
}

/** `total` is null where it is not known, and then `hasMore` says whether a page follows. */
export function pager(
  { page, size, shown, total, hasMore, turn = (to) => go({ page: to > 1 ? to : null }) },
  ...aside
) {
  const first = (page - 1) * size;
  const last = total === null ? null : Math.max(1, Math.ceil(total / size));
  const range = shown ? `${count(first + 1)}–${count(first + shown)}` : "0";
  function turnTo(to, { target }) {
    target.closest(".card").querySelector(".scroller")?.scrollTo({ top: 0 });
    scrollTo({ top: 0 });
    turn(Math.min(last ?? Infinity, Math.max(1, to)));
  }
  const step = (words, to, isOff) => button(words, (event) => turnTo(to, event), { isOff });
  const onchange = (event) => turnTo(Number.parseInt(event.target.value.replaceAll(",", ""), 10) || 1, event);
  return h(
    "footer.pager",
    h("span", h("span.range", total === null ? range : `${range} of ${count(total)}`), aside),
    (page > 1 || last !== 1) &&
      h(
        "nav.tools",
        { "aria-label": "Pages" },
        step("First", 1, page === 1),
        step("Previous", page - 1, page === 1),
        h("input", {
          "aria-label": "Page",
          inputmode: "numeric",
          value: page,
          size: String(last).length + 1,
          onchange,
        }),
        last && h("span.note", `of ${count(last)}`),
        step("Next", page + 1, last ? page >= last : !hasMore),
        last && step("Last", last, page === last),
      ),
  );
}
