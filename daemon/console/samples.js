// Rates, latencies and lags over the last minutes, worked out from the readings that this tab has taken.

export const KEPT_MS = 10 * 60 * 1000;
export const GAP_MS = 15000; // Readings further apart than this are not compared.
const READINGS_SPANNED = 4; // A rate is over this many, so that a steady feed in batches looks steady.

export const samples = [];
export const latest = () => samples.at(-1);
let readings = [];

export function note(programId, status, traffic) {
  const lookups = Object.fromEntries(traffic.lookups.map((each) => [lookupKey(each.view, each.window), each.count]));
  const now = { at: performance.now(), programId, status, traffic, lookups };
  const last = readings.at(-1);
  // Counts start again with a restart or a new program.
  const isContinuous = last?.programId === programId && now.at - last.at < GAP_MS;
  readings = [...(isContinuous ? readings.slice(1 - READINGS_SPANNED) : []), now];
  samples.push({ time: Date.now(), ...lags(status), ...(isContinuous ? changes(readings[0], now) : {}) });
  while (samples[0].time < Date.now() - KEPT_MS) samples.shift();
}

const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
const mapped = (items, value) => new Map(Object.entries(items).map(([name, each]) => [name, value(each, name)]));
export const lookupKey = (view, window) => `${view} ${window}`;
export const waiting = (source) => sum(Object.values(source.lag));

function lags(status) {
  return { sourceLag: mapped(status.sources, waiting), sinkLag: mapped(status.sinks, (sink) => sink.lag_seconds) };
}

function changes(before, now) {
  const perSecond = (read) => Math.max(0, (1000 * (read(now) - read(before))) / (now.at - before.at));
  const posted = (input) => input.posted + input.retries_posted;
  const unposted = (input) => input.duplicate + input.parked + input.rejected;
  const inAll = (read) => perSecond(({ status }) => sum(Object.values(status.inputs).map(read)));
  const latency = (read, share) => quantile(read(before.status), read(now.status), share);
  return {
    posted: inAll(posted),
    unposted: inAll(unposted),
    inputs: mapped(now.status.inputs, (_, name) =>
      perSecond(({ status }) => posted(status.inputs[name] ?? now.status.inputs[name])),
    ),
    records: mapped(now.traffic.records, (_, name) => perSecond(({ traffic }) => traffic.records[name] ?? 0)),
    lookups: mapped(now.lookups, (_, key) => perSecond(({ lookups }) => lookups[key] ?? 0)),
    median: latency((status) => status.commit_latency, 0.5),
    slowest: latency((status) => status.commit_latency, 0.99),
    sinks: mapped(now.status.sinks, (_, name) => latency((status) => status.sinks[name]?.latency, 0.99)),
  };
}

/** Of the events between two readings of a histogram, taken to be spread evenly in each bucket. Null if none. */
function quantile(before, after, share) {
  const bounds = Object.keys(after.within);
  const counts = bounds.map((bound) => after.within[bound] - (before?.within[bound] ?? 0));
  const rank = share * counts.at(-1);
  if (!(rank > 0)) return null;
  const index = counts.findIndex((count) => count >= rank);
  const [low, below] = index ? [Number(bounds[index - 1]), counts[index - 1]] : [0, 0];
  if (index === bounds.length - 1) return low;
  return low + ((Number(bounds[index]) - low) * (rank - below)) / (counts[index] - below);
}
