// Rejects and parked events, oldest first, with the means to retry, correct or drop them.

import { go, here, pageNumber } from "../address.js";
import { allLines, path } from "../api.js";
import { h } from "../dom.js";
import { parseFigures } from "../exact.js";
import { capital, count, instant } from "../format.js";
import { correct, intervene, outcome } from "../interventions.js";
import { Live } from "../live.js";
import { may, service, unpostedCount } from "../service.js";
import { button, card, choice, empty, failure, heading, loading } from "../widgets.js";
import { number, pager, prose, table, text, userText } from "../widgets.js";

const PAGE_ROWS = 50;
const REFRESH_MS = 2000;
const CODES = `unreadable bad_value id_reused check_failed arithmetic key_exists key_missing too_late too_deep too_large
  cycle raised dropped`.split(/\s+/);
const WORDS = {
  rejects: { about: "Events that were refused, and have been neither retried nor dropped", none: "No open rejects" },
  parked: {
    about: "Events that wait for reference data, and post by themselves when it arrives",
    none: "Nothing is parked",
  },
};

export const rejects = (visit) => unposted("rejects", visit);
export const parked = (visit) => unposted("parked", visit);

function chosenFilter(kind) {
  const names = kind === "rejects" ? ["input", "code"] : ["input"];
  return Object.fromEntries([...here().query].filter(([name]) => names.includes(name)));
}

function unposted(kind, visit) {
  const picked = new Set();
  let reply = null;

  async function load(signal) {
    const page = pageNumber();
    const query = new URLSearchParams({ ...chosenFilter(kind), offset: (page - 1) * PAGE_ROWS, limit: PAGE_ROWS + 1 });
    const found = (await allLines(`${path(kind)}?${query}`, { signal })).map(parseFigures);
    const events = found.slice(0, PAGE_ROWS);
    for (const event of picked) if (!events.some((each) => each.event === event)) picked.delete(event);
    return { page, events, hasMore: found.length > PAGE_ROWS };
  }

  const live = new Live(visit, load, () => REFRESH_MS).follow();

  async function act(doing) {
    reply = (await doing) ?? reply;
    live.start(true);
  }

  function pick(events, isPicked) {
    for (const { event } of events) picked[isPicked ? "add" : "delete"](event);
    visit.redraw();
  }

  function toolbar({ events }) {
    const where = chosenFilter(kind);
    const every = Object.keys(where).length ? { where } : { all: true };
    const chosen = picked.size ? { events: [...picked] } : every;
    const action = (verb) => {
      const words = `${capital(verb)} ${picked.size ? `${count(picked.size)} chosen` : "all"}…`;
      return button(words, () => act(intervene(kind, verb, chosen)), { isOff: !events.length });
    };
    const only = picked.size === 1 && events.find((each) => picked.has(each.event));
    const mend = button("Correct…", () => act(correct(kind, only)), {
      isOff: !only,
      title: "Choose one event to correct",
    });
    const hint = !may("admin") && h("span.note", "Changes need an admin token");
    return h("div.tools", hint, action("retry"), mend, action("drop"));
  }

  function list({ page, events, hasMore }) {
    const box = (label, some) => {
      const checked = some.length > 0 && some.every((each) => picked.has(each.event));
      return h("input", { type: "checkbox", "aria-label": label, checked, onchange: () => pick(some, !checked) });
    };
    const columns = [
      text(box("Choose this page", events), (row) => box(`Choose event ${row.event}`, [row])),
      number("Event", (row) => String(row.event)),
      text("Arrived (UTC)", (row) => [instant(row.time), h("div.note", userText(row.position, 28))]),
      text("Input", (row) => row.input),
      ...(kind === "rejects" ? [text("Code", (row) => h("span.tag", row.code))] : []),
      prose("Reason and record", (row) => [userText(row.reason, 600), h("div.original", userText(row.original, 400))]),
    ];
    const { input, code } = chosenFilter(kind);
    const isFirst = page === 1;
    if (!events.length && isFirst) {
      return input || code
        ? empty("None passes the filter")
        : empty(WORDS[kind].none, "There is nothing to deal with.");
    }
    // The status does not count by code, nor what is left of the rejects that a clock generated.
    const isCounted = !code && (kind === "parked" || !Object.keys(service.status.generated_rejects).length);
    const least = (page - 1) * PAGE_ROWS + events.length;
    const total = events.length && !hasMore ? least : isCounted ? unpostedCount(kind, input) : null;
    return [
      events.length ? table(capital(kind), columns, events) : empty("This page is past the last"),
      pager({ page, size: PAGE_ROWS, shown: events.length, total, hasMore }),
    ];
  }

  return () => [
    heading(capital(kind), WORDS[kind].about),
    reply && outcome(reply),
    failure(live.error),
    card(
      null,
      null,
      h("header", filters(kind), live.value && toolbar(live.value)),
      live.value ? list(live.value) : live.isLoading && loading(),
    ),
  ];
}

function filters(kind) {
  const { inputs, generated_rejects: generated } = service.status;
  const chooser = (name, values) => {
    const chosen = here().query.get(name) ?? "";
    const options = [...new Set([...values, chosen])].filter(Boolean).map((value) => [value, value]);
    return choice(capital(name), chosen, [["", `Every ${name}`], ...options], (value) =>
      go({ [name]: value, page: null }),
    );
  };
  const names = Object.keys(kind === "rejects" ? { ...inputs, ...generated } : inputs);
  return h("div.tools", chooser("input", names), kind === "rejects" && chooser("code", CODES));
}
