// The service at a glance: its health, its rates, what became of each input's events, and its adapters.

import { link } from "../address.js";
import { chart } from "../chart.js";
import { h } from "../dom.js";
import { bytes, count, counted, duration, rate } from "../format.js";
import { problems, toneOf } from "../health.js";
import { latest, waiting } from "../samples.js";
import { service, totalOf } from "../service.js";
import { badge, card, empty, figure, heading, notice, number, prose, table, text } from "../widgets.js";

export const overview = () => () => {
  const { status } = service;
  const about = `Program version ${status.history.version} · commit ${count(status.commit)}`;
  const snapshot = status.snapshot_commit ? ` · snapshot at ${count(status.snapshot_commit)}` : "";
  return [
    heading("Overview", about + snapshot),
    h(
      "div.notices",
      problems().map((each) => notice(status.ready ? "warn" : "bad", each)),
      refusal(status.history),
    ),
    figures(status),
    h("div.columns", charts(status)),
    status.cluster && cluster(status.cluster),
    inputs(status),
    h("div.columns", sources(status), sinks(status)),
  ];
};

function refusal({ last_refusal: last }) {
  return last && notice("warn", `Late rows could not be restated at commit ${count(last.commit)}: ${last.reasons[0]}`);
}

function figures({ inputs: each, memory, disk }) {
  const oldest = Math.max(0, ...Object.values(each).map((input) => input.oldest_parked_seconds));
  const [parked, rejected] = [totalOf("still_parked"), totalOf("still_rejected")];
  const to = (section, many) => h("a", { href: link([section]) }, count(many));
  return h(
    "dl.card.figures",
    figure("Posted a second", rate(latest().posted), `${count(totalOf("posted") + totalOf("retries_posted"))} in all`),
    figure("Commit latency", duration(latest().slowest), "99th percentile"),
    figure("Open rejects", to("rejects", rejected), rejected ? "To retry or drop" : "None to deal with"),
    figure("Parked now", to("parked", parked), parked ? `Oldest for ${duration(Math.ceil(oldest))}` : "None waiting"),
    figure("Memory", bytes(memory.bytes), memory.limit_bytes ? `Limit ${bytes(memory.limit_bytes)}` : "No limit"),
    figure("Free disk", bytes(disk.free_bytes), `Of ${bytes(disk.size_bytes)}`),
  );
}

function charts(status) {
  const each = (adapters, field, label = String) =>
    Object.keys(adapters).map((name) => [label(name), (sample) => sample[field]?.get(name)]);
  const flow = [
    ["Posted", (sample) => sample.posted],
    ["Duplicate, parked or rejected", (sample) => sample.unposted],
  ];
  const latency = [
    ["Commit, median", (sample) => sample.median],
    ["Commit, 99th", (sample) => sample.slowest],
    ...each(status.sinks, "sinks", (name) => `Sink ${name}, 99th`),
  ];
  const drawn = (title, aside, series, spell, least) =>
    series.length > 0 && card(title, aside, chart(title, series, spell, least));
  return [
    drawn("Throughput", "Events a second", flow, rate, 20),
    drawn("Latency", "Estimated from histogram buckets", latency, duration, 0.01),
    drawn("Source lag", "Records waiting", each(status.sources, "sourceLag"), count, 10),
    drawn("Sink lag", "Age of the oldest commit not shown", each(status.sinks, "sinkLag"), duration, 1),
  ];
}

const named = (items) => Object.entries(items).map(([name, each]) => ({ name, ...each }));

function inputs(status) {
  const tally = (title, field) => number(title, (row) => count(row[field]));
  const open = (title, field, section) =>
    number(title, (row) =>
      row[field] ? h("a", { href: link([section], { input: row.name }) }, count(row[field])) : "0",
    );
  const columns = [
    text("Input", (row) => h("a", { href: link(["dataflow"], { show: row.name }) }, row.name)),
    number("Posted/s", (row) => rate(latest().inputs?.get(row.name))),
    number("Received", (row) => count(row.posted + row.duplicate + row.parked + row.rejected)),
    tally("Posted", "posted"),
    tally("Duplicate", "duplicate"),
    tally("Parked", "parked"),
    tally("Rejected", "rejected"),
    open("Parked now", "still_parked", "parked"),
    open("Open rejects", "still_rejected", "rejects"),
  ];
  const sum = "Received = posted + duplicate + parked + rejected, by first answer";
  return card("Inputs", sum, table("Inputs", columns, named(status.inputs)));
}

function adapters(title, rows, columns, otherwise) {
  const first = [text("Name", (row) => row.name), text("State", (row) => badge(toneOf(row.state), row.state))];
  const last = [number("Failures", (row) => count(row.failures))];
  if (rows.some((row) => row.problem)) last.push(prose("Problem", (row) => row.problem));
  return card(title, null, rows.length ? table(title, [...first, ...columns, ...last], rows) : otherwise);
}

function sources(status) {
  const columns = [number("Records waiting", (row) => count(waiting(row)))];
  return adapters("Sources", named(status.sources), columns, empty("No sources", "Events arrive over HTTP only."));
}

function sinks(status) {
  const columns = [
    number("Commits behind", (row) => count(row.lag_commits)),
    number("Lag", (row) => duration(row.lag_seconds)),
  ];
  return adapters("Sinks", named(status.sinks), columns, empty("No sinks", "Results are read over HTTP only."));
}

function cluster({ group, member, members, shards }) {
  const who = (url) => (url === null ? "–" : [url, url === member && h("span.note", " (this one)")]);
  const tone = (row) => (row.problem ? "bad" : row.owner ? toneOf(row.state) : "warn");
  const columns = [
    text("Shard", (row) => row.shard),
    text("State", (row) => badge(tone(row), row.state)),
    text("Owner", (row) => who(row.owner)),
    text("Standby", (row) => who(row.standby)),
    number("Commit", (row) => count(row.commit)),
    prose("Problem", (row) => row.problem),
  ];
  const about = h("span", { title: members.join("\n") }, `Group ${group} · ${counted(members.length, "member")}`);
  return card("Cluster", about, table("Shards", columns, shards));
}
