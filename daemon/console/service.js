// How the service stands. It is asked once a second, and every page reads the answer here.

import { Failure, call, path } from "./api.js";
import { rest } from "./live.js";
import { note } from "./samples.js";

const POLL_MS = 1000;
const PATIENCE_MS = 10000;

export const service = {
  state: "connecting", // Or "up", "recovering", "unreachable", or "locked" if it needs a token.
  problem: null,
  rights: [],
  status: null, // The last that was seen, at `seenAt`.
  seenAt: null,
  program: null,
  programId: null,
};

export const may = (right) => service.rights.includes(right);

export function element(name) {
  return service.program.elements.find((each) => each.name.toLowerCase() === name?.toLowerCase());
}

export const isReadable = (each) => each?.kind === "window" && each.access !== "local";
export const totalOf = (field) => Object.values(service.status.inputs).reduce((sum, each) => sum + each[field], 0);

export function unpostedCount(kind, input) {
  const { inputs } = service.status;
  const field = kind === "rejects" ? "still_rejected" : "still_parked";
  return input ? (inputs[input]?.[field] ?? 0) : totalOf(field);
}

export async function watch(onChange) {
  for (;;) {
    await poll();
    onChange();
    await rest(POLL_MS);
  }
}

let latest = 0;

export async function poll() {
  const turn = ++latest;
  const news = {};
  try {
    await ask(news, { signal: AbortSignal.timeout(PATIENCE_MS) });
  } catch (error) {
    if (!(error instanceof Failure) && error.name !== "AbortError") throw error;
    Object.assign(news, { state: error.status === 503 ? "recovering" : "unreachable", problem: error.message });
  }
  if (turn === latest) Object.assign(service, news); // One that began before a sign-in must not undo it.
}

async function ask(news, options) {
  news.rights = (await call(path("rights"), options)).rights;
  if (!news.rights.includes("read")) {
    Object.assign(news, { state: "locked", status: null, program: null, programId: null });
    return;
  }
  const status = await call(path("status"), options);
  const traffic = await call(path("traffic"), options);
  const programId = `${status.log_id} ${status.epoch} ${status.history.version}`;
  note(programId, status, traffic);
  const program = programId === service.programId ? service.program : await call(path("program"), options);
  Object.assign(news, { state: "up", problem: null, status, seenAt: Date.now(), program, programId });
}
