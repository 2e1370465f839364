// Opens the page that the address names, and draws it again whenever anything that it shows may have changed.
//
// A page is a function of a visit, `{name, signal, redraw}`, that gives a function which draws it. It is opened anew
// for another path or another program, and stays open while only the address's query changes.

import { here, link } from "./address.js";
import { h, patch } from "./dom.js";
import { isSupported } from "./exact.js";
import { frame, gate } from "./frame.js";
import { dataflow } from "./pages/dataflow.js";
import { jobs } from "./pages/jobs.js";
import { overview } from "./pages/overview.js";
import { sql } from "./pages/sql.js";
import { trace } from "./pages/trace.js";
import { parked, rejects } from "./pages/unposted.js";
import { windows } from "./pages/windows.js";
import { service, watch } from "./service.js";
import { empty, loading } from "./widgets.js";

const PAGES = new Map(Object.entries({ overview, dataflow, windows, trace, rejects, parked, sql, jobs }));
const root = document.getElementById("console");
const missing = () => () => empty("There is no such page", h("a", { href: link([]) }, "Go to the overview"));
let [opened, isDue] = [null, false];

function redraw() {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    draw();
  });
}

function draw() {
  const [section = "overview", name] = here().parts;
  const key = JSON.stringify([section, name]);
  if (opened && (opened.key !== key || opened.program !== service.program)) {
    opened.closing.abort();
    opened = null;
  }
  if (!opened && service.program) {
    const closing = new AbortController();
    const drawPage = (PAGES.get(section) ?? missing)({ name, signal: closing.signal, redraw });
    opened = { key, program: service.program, closing, drawPage };
  }
  const content = opened ? opened.drawPage() : service.state === "connecting" && loading();
  patch(
    root,
    service.state === "locked" ? gate(redraw) : frame(section === "trace" ? "windows" : section, key, content, redraw),
  );
  document.title = [root.querySelector("h1")?.textContent, "Postline"].filter(Boolean).join(" · ");
}

if (isSupported) {
  let path = String(here().parts);
  addEventListener("hashchange", () => {
    draw();
    if (path === (path = String(here().parts))) return;
    scrollTo(0, 0);
    root.querySelector("main").focus({ preventScroll: true });
  });
  draw();
  watch(redraw);
} else {
  patch(
    root,
    empty("This browser is too old", "It would round large numbers. Use a current Chrome, Edge, Firefox or Safari."),
  );
}
