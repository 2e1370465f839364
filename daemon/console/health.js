// What is wrong with the service, if anything.

import { service } from "./service.js";

const TONES = { up: "good", connecting: "busy", waiting: "busy", stalled: "warn", down: "bad", halted: "bad" };
const TROUBLES = ["failed", "timed_out", "completed_with_errors", "missed"];
export const toneOf = (state) => (Object.hasOwn(TONES, state) ? TONES[state] : "plain");

/** The status lists only what makes the service unready, which an adapter that is down does not. */
export function problems() {
  const { problems: obstacles, sources, sinks, jobs } = service.status;
  const failing = (kind, adapters) =>
    Object.entries(adapters)
      .filter(([, { state }]) => state === "down" || state === "stalled")
      .map(([name, { state, problem }]) => `${kind} ${name} is ${state}${problem ? `: ${problem}` : "."}`);
  const troubled = Object.entries(jobs).filter(([, job]) => TROUBLES.includes(job.last_status));
  return [
    ...obstacles,
    ...failing("Source", sources),
    ...failing("Sink", sinks),
    ...troubled.map(([name, job]) => `Job ${name} last ended as: ${job.last_status.replaceAll("_", " ")}.`),
  ];
}

export function health() {
  if (service.state !== "up") {
    return { tone: service.state === "unreachable" ? "bad" : "busy", words: service.state };
  }
  if (!service.status.ready) return { tone: "bad", words: "not ready" };
  return problems().length ? { tone: "warn", words: "needs attention" } : { tone: "good", words: "healthy" };
}
