// An operator's retries, corrections and drops. Each says what it will do, and waits for leave.

import { Failure, change, path } from "./api.js";
import { askAdmin } from "./dialogs.js";
import { h } from "./dom.js";
import { parseExact } from "./exact.js";
import { capital, count, counted, shortened } from "./format.js";
import { poll } from "./service.js";
import { notice, userText } from "./widgets.js";

const LISTED_MAX = 10;
const NOUNS = { rejects: "reject", parked: "parked event" };
const EFFECTS = {
  retry: {
    rejects: "Each leaves the list and is posted again as a new event. No id can post twice.",
    parked: "Each is tried again where it stands, and stays parked if its row is still missing.",
  },
  drop: {
    rejects: "Each leaves the list, and cannot be retried afterwards. The log still has it.",
    parked: "Each leaves the list and will never post, even if it is sent again. This cannot be undone.",
  },
};

const send = (kind, verb, body) => change(path("admin", kind, verb), body).finally(poll);

/** `chosen` is `{events}`, `{where}` or `{all}`. Gives the reply, or null if it was called off. */
export function intervene(kind, verb, chosen) {
  const { events, where = {} } = chosen;
  const filter = Object.entries(where)
    .map(([name, value]) => ` with ${name} ${value}`)
    .join(" and");
  const which = events
    ? `${events.length === 1 ? "Event" : "Events"} ${events.join(", ")}.`
    : `This takes every one${filter}, on all pages, including any that arrives before you confirm.`;
  return askAdmin(verb === "retry" ? "Retrying" : "Dropping", {
    title: `${capital(verb)} ${events ? counted(events.length, NOUNS[kind]) : `all ${NOUNS[kind]}s${filter}`}?`,
    content: () => [h("p", which), h("p", EFFECTS[verb][kind])],
    verb: capital(verb),
    kind: verb === "drop" ? "danger" : "primary",
    act: () => send(kind, verb, chosen),
  });
}

export function correct(kind, { event, input, reason, original }) {
  const label = `The whole record as JSON, in the columns of ${input}`;
  const content = () => [
    h("p", userText(reason, 600)),
    h("label", label, h("textarea", { name: "record", rows: 7, spellcheck: "false" }, original)),
  ];
  async function act(form) {
    const reply = await send(kind, "retry", { events: [event], record: recordIn(form.get("record")) });
    if (reply.skipped) throw new Failure(400, `It was left as it is: ${reply.outcomes[0].reason}.`);
    return reply;
  }
  return askAdmin("Correcting", { title: `Correct event ${event}`, content, verb: "Retry", act });
}

function recordIn(typed) {
  let record;
  try {
    record = parseExact(typed);
  } catch (error) {
    throw new Failure(400, `That is not JSON: ${shortened(error.message, 200)}`);
  }
  if (!typed.trimStart().startsWith("{")) throw new Failure(400, "A record is a JSON object.");
  return record;
}

export function outcome({ commit, outcomes, ...counts }) {
  const tally = Object.entries(counts).filter(([, many]) => many);
  const words = tally.map(([name, many]) => `${count(many)} ${name}`).join(", ") || "There was nothing to do";
  const line = (each) => {
    const now = each.retry === null ? "" : `, now ${each.retry}`;
    return h("li", `Event ${each.event}${now}: ${each.outcome}`, each.reason && [". ", userText(each.reason, 300)]);
  };
  return notice(
    outcomes.length ? "warn" : "good",
    h("strong", words),
    `, at commit ${count(commit)}.`,
    outcomes.length > 0 && h("ul", outcomes.slice(0, LISTED_MAX).map(line)),
  );
}
