// How figures are written.

/** Puts commas into the digits before the point. */
export const grouped = (text) => text.replace(/\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, ","));

export const count = (number) => (number === null || number === undefined ? "–" : grouped(String(Math.round(number))));
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const rate = (perSecond) => (perSecond > 0 && perSecond < 10 ? perSecond.toFixed(1) : count(perSecond));
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function bytes(size) {
  if (size === null || size === undefined) return "–";
  const power = Math.min(4, Math.floor(Math.log2(size || 1) / 10));
  return `${(size / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function duration(seconds) {
  if (seconds === null || seconds === undefined) return "–";
  if (seconds === 0) return "0 s";
  if (seconds < 0.9995) return `${Number((seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0))} ms`;
  if (seconds < 59.95) return `${Number(seconds.toFixed(1))} s`;
  const whole = Math.round(seconds);
  const [size, large, part, small] =
    whole < 3600 ? [60, "min", 1, "s"] : whole < 86400 ? [3600, "h", 60, "min"] : [86400, "d", 3600, "h"];
  const rest = Math.floor((whole % size) / part);
  return `${Math.floor(whole / size)} ${large}${rest ? ` ${rest} ${small}` : ""}`;
}

/** To the second, in UTC, from ISO 8601 or from milliseconds. */
export const instant = (time) => (time ? new Date(time).toISOString().slice(0, 19).replace("T", " ") : "–");

export const shortened = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
