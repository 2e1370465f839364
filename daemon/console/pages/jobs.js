// The jobs, and one job's runs: a run as a tree of steps, with what holds each back and the log of the one chosen.

import { go, here, link, linkWith } from "../address.js";
import { call, path } from "../api.js";
import { h } from "../dom.js";
import { capital, duration, instant } from "../format.js";
import { cancel, resume, settle, start } from "../job_actions.js";
import { Live } from "../live.js";
import { may, service } from "../service.js";
import { badge, button, card, crumb, empty, failure, fields, heading } from "../widgets.js";
import { loading, notice, number, prose, table, text, userText } from "../widgets.js";

const REFRESH_MS = 1000;
const TONES = {
  running: "busy",
  completed: "good",
  completed_with_errors: "warn",
  missed: "warn",
  failed: "bad",
  timed_out: "bad",
  unknown: "bad",
};

const standing = ({ status }) => badge(TONES[status] ?? "plain", status);
const canGoOn = (run) => !["running", "completed", "missed"].includes(run.status);
const flattened = (steps) => steps.flatMap((step) => [step, ...flattened(step.steps)]);

/** Less those that only repeat its name, its number or its date. */
const ownValues = ({ values: { job, run, yesterday, ...rest } }) => fields(rest);

/** By the service's clock, which the browser's may not agree with. */
function took({ started_at: start, ended_at: end }) {
  if (!start) return "–";
  return duration(Math.max(0, (end ? Date.parse(end) / 1000 : service.status.time) - Date.parse(start) / 1000));
}

function trigger({ schedule, timezone, on_file: file }) {
  const ways = [schedule && `On the schedule ${schedule} (${timezone})`, file && `When ${file} arrives`];
  return ways.filter(Boolean).join(" · ") || "Only by an operator";
}

export const jobs = (visit) => (visit.name === undefined ? index(visit) : runsOf(visit));

function index(visit) {
  const load = async (signal) => (await call(path("jobs"), { signal })).jobs;
  const live = new Live(visit, load, () => REFRESH_MS).follow();
  const columns = [
    text("Job", ({ name }) => h("a", { href: link(["jobs", name]) }, name)),
    prose("Starts", trigger),
    text("Next start (UTC)", (job) => instant(job.next_start)),
    text("Last run (UTC)", (job) => instant(job.runs[0]?.started_at)),
    text("Status", ({ runs }) => (runs.length ? standing(runs[0]) : h("span.note", "Never run"))),
  ];
  const detail = (job) => job.problem ?? job.runs[0]?.problem;
  const none = () =>
    empty("No jobs", "A day-end, or any other tree of steps, is declared under [jobs] in postline.toml.");
  return () => [
    heading("Jobs", "Trees of steps, such as a day-end"),
    failure(live.error),
    live.value
      ? card(null, null, live.value.length ? table("Jobs", columns, live.value, { detail }) : none())
      : live.isLoading && loading(),
  ];
}

function runsOf(visit) {
  let kept = {}; // A log is fetched again only while it can grow.

  async function load(signal) {
    const { query } = here();
    const job = await call(path("jobs", visit.name), { signal });
    const chosen = query.get("run") ?? job.runs[0]?.run;
    const run = chosen && (await call(path("jobs", job.name, "runs", chosen), { signal }));
    const step = run && flattened(run.steps).find((each) => each.path === query.get("step"));
    if (!step?.has_log) return { job, run };
    const url = path("jobs", job.name, "runs", run.run, "steps", step.path, "log");
    if (kept.url !== url || !step.ended_at || kept.endedAt !== step.ended_at) {
      kept = { url, endedAt: step.ended_at, text: await call(url, { signal, parse: String }) };
    }
    return { job, run, step, log: kept.text };
  }

  const live = new Live(visit, load, () => REFRESH_MS).follow();

  async function act(doing) {
    const run = await doing;
    if (run) go({ run: run.run, step: null });
    live.start(true);
  }

  return () => {
    const { job, run, step, log } = live.value ?? {};
    const next = job?.next_start ? ` · Next at ${instant(job.next_start)} UTC` : "";
    const isBusy = job?.runs.some((each) => each.status === "running");
    return [
      heading(
        [crumb("Jobs", link(["jobs"])), visit.name],
        job && trigger(job) + next,
        job && !may("admin") && h("span.note", "Changes need an admin token"),
        run?.status === "running" && button("Cancel the run…", () => act(cancel(run))),
        run && canGoOn(run) && button("Resume…", () => act(resume(run)), { isOff: isBusy }),
        job && button("Start a run…", () => act(start(job)), { isOff: isBusy, kind: "primary" }),
      ),
      failure(live.error),
      job?.problem && notice("bad", job.problem),
      run?.problem && notice(TONES[run.status] ?? "warn", h("span.verbatim", run.problem)),
      run ? tree(run, act) : job ? card(null, null, empty("It has never run")) : live.isLoading && loading(),
      step && card(`Log of ${step.path}`, null, log ? h("pre.log", log) : empty("It printed nothing")),
      run && history(job, run),
    ];
  };
}

function tree(run, act) {
  const name = (step) => [
    step.path
      .split(".")
      .slice(1)
      .map(() => h("span.twig")),
    h(
      step.steps.length ? "strong" : "span",
      { title: step.after.length > 0 && `After ${step.after.join(", ")}` },
      step.name,
    ),
    h("span.tag", step.kind),
  ];
  const isOpen = (step) => canGoOn(run) && !step.steps.length && step.started_at && step.status !== "completed";
  const tools = (step) => [
    step.has_log &&
      h("a", { href: linkWith({ run: run.run, step: step.path }), "aria-label": `Log of ${step.path}` }, "Log"),
    isOpen(step) &&
      button("Settle…", () => act(settle(run, step)), { kind: "link", "aria-label": `Settle ${step.path}` }),
  ];
  const columns = [
    text("Step", name),
    text("Status", standing),
    text("Started (UTC)", (step) => instant(step.started_at)),
    number("Took", took),
    prose("Notes", notes),
    number(h("span.unseen", "Actions"), tools),
  ];
  const rowAttributes = (step) => ({ "aria-current": step.path === here().query.get("step") && "true" });
  return card(
    [`Run ${run.run}`, standing(run)],
    [ownValues(run), `Started by ${run.trigger} at ${instant(run.started_at)} UTC · ${took(run)}`],
    run.steps.length ? table("Steps", columns, flattened(run.steps), { rowAttributes }) : empty("No step ran"),
  );
}

function notes({ status, held_by: heldBy, summary, attempts, errors, values }) {
  return [
    heldBy && h("div.held", h("strong", status === "waiting" ? "Waits for " : "Held by "), userText(heldBy, 600)),
    summary && h("div", userText(summary, 600)),
    attempts > 1 && h("div.note", `${attempts} attempts`),
    errors.map((error) => h("div.fault", userText(error, 600))),
    fields(values),
  ];
}

function history(job, shown) {
  const columns = [
    text("Run", ({ run }) => h("a", { href: linkWith({ run, step: null }) }, `Run ${run}`)),
    text("Status", standing),
    text("Started (UTC)", (run) => instant(run.started_at)),
    text("By", (run) => capital(run.trigger)),
    prose("Values", (run) => ownValues(run)),
    number("Took", took),
  ];
  const rowAttributes = ({ run }) => ({ "aria-current": run === shown.run && "true" });
  return card("Runs", "Newest first", table("Runs", columns, job.runs, { rowAttributes }));
}
