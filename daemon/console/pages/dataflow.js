// The program as a graph with live rates, and the source of the element that is chosen.

import { go, here, link, linkWith } from "../address.js";
import { h, svg } from "../dom.js";
import { bytes, capital, count, counted, rate, shortened } from "../format.js";
import { BOX, layOut } from "../layout.js";
import { listing } from "../listing.js";
import { latest, lookupKey } from "../samples.js";
import { element, isReadable, service } from "../service.js";
import { button, card, empty, heading, number, table, text } from "../widgets.js";

const KINDS = { feeds: "Feeds", posts: "Posts to", lookup: "Is looked up by" };
const BRIEF = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const SCALE_MIN = 0.62; // Below this the names could not be read, so the graph scrolls instead.

export function dataflow(visit) {
  const { elements, edges } = service.program;
  const layout = layOut(
    elements.map((each) => each.name),
    edges,
  );
  const reveal = () => document.querySelector(".split figcaption")?.scrollIntoView({ block: "nearest" });
  addEventListener("hashchange", reveal, { signal: visit.signal });
  return () => {
    const chosen = element(here().query.get("show"));
    const isFull = here().query.has("full");
    const checks = elements.flatMap((each) => each.checks).length;
    const size = button("Full size", () => go({ full: isFull ? null : 1 }), { "aria-pressed": String(isFull) });
    return [
      heading(
        "Dataflow",
        `${counted(elements.length, "element")} and ${counted(checks, "check")}`,
        layout.width > room() && size,
      ),
      card(null, null, h("div.scroller", graph(layout, chosen, isFull)), legend()),
      chosen
        ? details(chosen)
        : card(null, null, empty("Choose an element", "Its source and its columns appear here.")),
    ];
  };
}

/** Records a second: undefined before there are two readings, and null if nothing counts them. */
function rateOf({ name, access, kind }) {
  const { inputs, records } = latest();
  if (access === "input") return inputs?.get(name);
  return access === "output" && kind === "stream" ? records && (records.get(name) ?? 0) : null;
}

function rateOn(edge) {
  if (edge.kind !== "lookup") return rateOf(element(edge.source));
  const { lookups } = latest();
  return lookups && (lookups.get(lookupKey(edge.target, edge.source)) ?? null);
}

const edgesInto = ({ name }) => service.program.edges.filter((edge) => edge.target === name);

/** That of the records which feed a window, if they are all counted. */
function inflow(window) {
  const rates = edgesInto(window)
    .filter((edge) => edge.kind !== "lookup")
    .map(rateOn);
  return rates.includes(null) ? null : rates.reduce((sum, each) => sum + each, 0);
}

function measure(each) {
  const perSecond = rateOf(each);
  if (each.kind === "stream") return perSecond === null ? null : `${brief(perSecond, rate)}/s`;
  const rows = service.status.windows[each.name]?.rows;
  const [held, fed] = [
    rows !== undefined && `${brief(rows, count)} row${rows === 1 ? "" : "s"}`,
    perSecond ?? inflow(each),
  ];
  return [held, fed > 0 && `${brief(fed, rate)}/s`].filter(Boolean).join(" · ") || null;
}

const brief = (number, spell) => (number < 1e5 ? spell(number) : BRIEF.format(number));

const room = () => (document.querySelector(".page")?.clientWidth ?? innerWidth) - 2;

function graph({ width, height, boxes, edges }, chosen, isFull) {
  const touches = (edge) => [edge.source, edge.target].includes(chosen?.name);
  const marker = {
    viewBox: "0 0 8 8",
    refX: 8,
    refY: 4,
    markerWidth: 7,
    markerHeight: 7,
    markerUnits: "userSpaceOnUse",
  };
  const arrow = (id) =>
    svg(`marker.${id}`, { id, orient: "auto-start-reverse", ...marker }, svg("path", { d: "M0 0L8 4L0 8z" }));
  const line = (edge) => {
    const isLit = chosen ? touches(edge) : rateOn(edge) > 0;
    const head = { [edge.isReversed ? "marker-start" : "marker-end"]: `url(#${isLit ? "lit" : "unlit"})` };
    return svg(`path.edge.${edge.kind}.${isLit ? "lit" : "unlit"}`, { d: edge.path, ...head });
  };
  const shown = isFull ? width : Math.floor(Math.max(SCALE_MIN * width, Math.min(width, room())));
  return svg(
    "svg.graph",
    { viewBox: `0 0 ${width} ${height}`, width: shown, role: "group", "aria-label": "The dataflow" },
    svg("defs", arrow("lit"), arrow("unlit")),
    edges.map(line),
    service.program.elements.map((each) => box(each, boxes.get(each.name), each === chosen)),
  );
}

function box(each, { x, y }, isChosen) {
  const attributes = {
    href: linkWith({ show: each.name }),
    "aria-label": each.name,
    "aria-current": isChosen && "true",
  };
  const words = (kind, down, content) => svg(`text.${kind}`, { x: x + 11, y: y + down }, content);
  return svg(
    `a.box.${each.access}`,
    attributes,
    svg("title", each.name),
    svg("rect", { x, y, ...BOX, rx: each.kind === "stream" ? 12 : 2 }),
    words("kind", 16, `${each.access} ${each.kind}${each.checks.length ? " ✓" : ""}`),
    words("name", 33, shortened(each.name, 18)),
    measure(each) ? words("measure", 49, measure(each)) : words("kind", 49, "not counted"),
  );
}

function legend() {
  const sample = (kind) => svg("svg", { width: 26, height: 8 }, svg(`path.edge.${kind}`, { d: "M0 4H26" }));
  return h(
    "footer.key.note",
    Object.entries(KINDS).map(([kind, words]) => h("span", sample(kind), words)),
    h("span", "✓ Has a check"),
    h("span", "A window's rate is that of what feeds it. A LOCAL stream's records are not counted."),
  );
}

function details(each) {
  const held = service.status.windows[each.name];
  const about = [`${capital(each.access)} ${each.kind}`, measure(each), held && bytes(held.bytes)].filter(Boolean);
  const query = `SELECT * FROM "${each.name}" ORDER BY _event DESC LIMIT 100`;
  const way = isReadable(each)
    ? h("a", { href: link(["windows", each.name]) }, "Show its rows")
    : each.access !== "local" && h("a", { href: link(["sql"], { q: query }) }, "Query its records");
  const columns = [
    text("Column", (column) => [column.name, column.is_key && h("span.tag", "key")]),
    text("Type", (column) => h("span.note", column.type)),
  ];
  return h(
    "div.split",
    card(each.name, [about.join(" · "), way && [" · ", way]], each.source.map(listing)),
    h("div.stack", card(null, null, table("Columns", columns, each.columns)), sourcesOf(each)),
  );
}

function sourcesOf(each) {
  const edges = edgesInto(each);
  const columns = [
    text("Reads", (edge) => [
      h("a", { href: linkWith({ show: edge.source }) }, edge.source),
      edge.kind === "lookup" && h("span.tag", "lookup"),
    ]),
    number("A second", (edge) => (rateOn(edge) === null ? h("span.note", "not counted") : rate(rateOn(edge)))),
  ];
  return edges.length > 0 && card(null, null, table("What it reads", columns, edges));
}
