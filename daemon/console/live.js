// What a page has loaded, and when it loads it again. A tab that is hidden asks for nothing.

import { Failure } from "./api.js";

const RETRY_MS = 2000;
const MAY_PASS = [0, 429, 502, 503, 504];

/** Waits so long, and then until the tab can be seen. */
export async function rest(milliseconds) {
  await new Promise((wake) => setTimeout(wake, milliseconds));
  while (document.hidden) await new Promise((wake) => addEventListener("visibilitychange", wake, { once: true }));
}

export class Live {
  value = null;
  error = null;
  isLoading = false; // Other than to refresh what is shown.
  #round = null;

  /** `load(signal, isRefresh)` gives the value. `pause(value)` gives the milliseconds to the next, or null. */
  constructor(visit, load, pause = () => null) {
    Object.assign(this, { visit, load, pause });
    visit.signal.addEventListener("abort", () => this.stop());
  }

  /** Now, and whenever the address changes. */
  follow() {
    addEventListener("hashchange", () => this.start(), { signal: this.visit.signal });
    this.start();
    return this;
  }

  stop() {
    this.#round?.abort();
    this.isLoading = false;
    this.visit.redraw();
  }

  async start(isRefresh = false) {
    this.stop();
    const { signal } = (this.#round = new AbortController());
    this.isLoading = true;
    while (!signal.aborted && !this.visit.signal.aborted) {
      const pause = await this.#once(signal, isRefresh);
      if (pause === null) return;
      isRefresh ||= !this.error;
      await rest(pause);
    }
  }

  async #once(signal, isRefresh) {
    const began = performance.now();
    let [value, error] = [isRefresh ? this.value : null, null];
    try {
      value = await this.load(signal, isRefresh);
    } catch (failure) {
      if (!signal.aborted && !(failure instanceof Failure)) throw failure;
      error = failure;
    }
    if (signal.aborted) return null;
    Object.assign(this, { value, error, isLoading: false });
    this.visit.redraw();
    const pause = this.pause(value);
    if (pause === null || (error && !MAY_PASS.includes(error.status))) return null;
    return Math.max(error ? RETRY_MS : pause, 4 * (performance.now() - began));
  }
}
