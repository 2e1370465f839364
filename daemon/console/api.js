// Calls to the service that served this page. The token is kept for this tab alone, and never goes into a URL.

import { parseFigures } from "./exact.js";

const TOKEN = "postline.token";

/** A status of 0 means that no answer came. */
export class Failure extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const token = () => sessionStorage.getItem(TOKEN);
export const keepToken = (text) => (text ? sessionStorage.setItem(TOKEN, text) : sessionStorage.removeItem(TOKEN));
export const path = (...parts) => ["v1", ...parts].map(encodeURIComponent).join("/");

/** With a `body` it is a POST. */
export async function request(url, { body, signal, headers = {}, bearer = token() } = {}) {
  const response = await reaching(
    fetch(url, {
      method: body === undefined ? "GET" : "POST",
      body: JSON.stringify(body),
      headers: bearer ? { ...headers, Authorization: `Bearer ${bearer}` } : headers,
      cache: "no-store",
      redirect: "error",
      signal,
    }),
  );
  if (response.ok) return response;
  const reply = await response.json().catch(() => ({}));
  throw new Failure(response.status, reply.error ?? `The answer was ${response.status} ${response.statusText}.`);
}

export async function call(url, options = {}) {
  const response = await request(url, options);
  return (options.parse ?? parseFigures)(await reaching(response.text()));
}

/** A call that changes something, and may have done so even if no answer comes. */
export async function change(url, body) {
  try {
    return await call(url, { body });
  } catch (error) {
    throw error.status
      ? error
      : new Failure(0, "No answer came, so this may have been done. Look before you repeat it.");
  }
}

/** The lines of a reply, a few at a time, as they come. */
export async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    for (let rest = "", piece; !(piece = await reaching(reader.read())).done;) {
      const lines = piece.value.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop();
      yield lines;
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

export async function allLines(url, options) {
  const pieces = [];
  for await (const lines of linesOf(await request(url, options))) pieces.push(lines);
  return pieces.flat();
}

async function reaching(promise) {
  try {
    return await promise;
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new Failure(0, "The service did not answer.");
  }
}
