// What an operator can do to a job. Each gives the run as it then stands, or null if it was called off.

import { Failure, change, path } from "./api.js";
import { askAdmin } from "./dialogs.js";
import { h } from "./dom.js";

const runPath = ({ job, run }, ...rest) => path("jobs", job, "runs", run, ...rest);

function valuesField(label, placeholder) {
  return h("label", label, h("textarea", { name: "values", rows: 3, placeholder, spellcheck: "false" }));
}

function valuesIn(form) {
  const lines = form
    .get("values")
    .split("\n")
    .filter((line) => line.trim());
  const pairs = lines.map((line) => line.match(/^\s*([^=]+?)\s*=\s*(.*?)\s*$/)?.slice(1));
  if (pairs.includes(undefined)) throw new Failure(400, "Write each value as name=value.");
  return Object.fromEntries(pairs);
}

export function start(job) {
  return askAdmin("Starting a job", {
    title: `Start ${job.name}?`,
    content: () => [
      h("p", `Its date is today in ${job.timezone}, unless you set another.`),
      valuesField("Values, one a line", job.on_file ? "file=…" : "date=YYYY-MM-DD"),
    ],
    verb: "Start",
    act: (form) => change(path("jobs", job.name, "runs"), { values: valuesIn(form) }),
  });
}

export function cancel(run) {
  return askAdmin("Cancelling a run", {
    title: `Cancel run ${run.run} of ${run.job}?`,
    content: () => h("p", "Its commands are stopped, and no further step starts. What it has posted stays posted."),
    verb: "Cancel the run",
    kind: "danger",
    act: () => change(runPath(run, "cancel"), {}),
  });
}

export function resume(run) {
  return askAdmin("Resuming a run", {
    title: `Resume run ${run.run} of ${run.job}?`,
    content: () => h("p", "Steps that have completed are left as they are, and the others start again."),
    verb: "Resume",
    act: () => change(runPath(run, "resume"), {}),
  });
}

export function settle(run, step) {
  const option = (value, words) =>
    h("label.option", h("input", { type: "radio", name: "verdict", value, required: true }), words);
  return askAdmin("Settling a step", {
    title: `Settle ${step.path}`,
    content: () => [
      h("p", "Find out whether it did its work, say so here, and then resume the run."),
      option("completed", "It did its work, so count it as completed"),
      option("rerun", "It did not, so run it again"),
      valuesField("Any values that it should have passed on", "name=value"),
    ],
    verb: "Settle",
    act: (form) =>
      change(runPath(run, "steps", step.path, "settle"), { verdict: form.get("verdict"), values: valuesIn(form) }),
  });
}
