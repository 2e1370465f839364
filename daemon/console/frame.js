// What surrounds every page: the way to the others, how the service stands, and who is signed in.

import { link } from "./address.js";
import { keepToken, token } from "./api.js";
import { asAdmin, signIn, tokenField } from "./dialogs.js";
import { h } from "./dom.js";
import { count, instant } from "./format.js";
import { health } from "./health.js";
import { may, poll, service, unpostedCount } from "./service.js";
import { badge, button, failure, notice } from "./widgets.js";

const SECTIONS = [
  ["overview", "Overview"],
  ["dataflow", "Dataflow"],
  ["windows", "Windows"],
  ["rejects", "Rejects"],
  ["parked", "Parked"],
  ["sql", "SQL"],
  ["jobs", "Jobs"],
];

const brand = () => h("div.brand", h("img", { src: "console/icon.svg", alt: "", width: 24, height: 24 }), "Postline");

export function frame(section, key, content, redraw) {
  const skip = button("Skip to the page", () => document.querySelector("main").focus(), { kind: "skip" });
  const isStale = service.state !== "up";
  return [
    h(
      "aside.side",
      skip,
      brand(),
      h("nav", { "aria-label": "Sections" }, SECTIONS.map(entry(section))),
      session(redraw),
    ),
    h("main", { tabindex: -1 }, banner(), h("div.page", { "data-key": key, "data-stale": isStale }, content)),
  ];
}

const entry =
  (current) =>
  ([section, title]) => {
    const waiting = service.status && ["rejects", "parked"].includes(section) ? unpostedCount(section) : 0;
    const attributes = { href: link([section]), "aria-current": section === current && "page" };
    return h("a", attributes, title, waiting > 0 && h("span.count", count(waiting)));
  };

function session(redraw) {
  const { tone, words } = health();
  const signOut = () => {
    keepToken(null);
    poll().then(redraw);
  };
  return h(
    "div.session",
    h("div", { role: "status" }, badge(tone, words)),
    service.status && h("div.note.commit", `Commit ${count(service.status.commit)}`),
    service.status && h("div.note", may("admin") ? "Signed in as admin" : "Read only"),
    h(
      "div.tools",
      service.status && !may("admin") && button("Sign in", () => asAdmin("Changing anything").then(redraw)),
      token() && button("Sign out", signOut),
    ),
  );
}

function banner() {
  const since = service.seenAt ? ` What is shown is from ${instant(service.seenAt)} UTC.` : "";
  if (service.state === "recovering") {
    return notice("warn", h("strong", "The service is recovering. "), `This page goes on when it is ready.${since}`);
  }
  if (service.state === "unreachable") {
    return notice("bad", h("strong", "The service cannot be reached. "), `${service.problem} Trying again.${since}`);
  }
  const replay = service.status?.history.replay;
  const progress = replay && `${replay.doing}: commit ${count(replay.commit)} of ${count(replay.last_commit)}.`;
  return replay && notice("busy", h("strong", "History is being computed again. "), `Posting goes on. Now ${progress}`);
}

let refusal = null;

export function gate(redraw) {
  async function onsubmit(event) {
    event.preventDefault();
    refusal = await signIn(new FormData(event.target), "read").then(
      () => null,
      (error) => error,
    );
    redraw();
  }
  const why = token() ? "The token that you gave is no longer known." : "This service needs a read or admin token.";
  const content = [brand(), h("h1", "Sign in"), h("p", why), tokenField(), failure(refusal)];
  return h("main.gate", h("form.card", { onsubmit }, content, h("button.primary", "Sign in")));
}
