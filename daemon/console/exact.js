// Numbers as the service spelled them. None that a user's data holds ever becomes a float.

export const isSupported = typeof JSON.rawJSON === "function";

/** So that a view or a column may be called `constructor`. */
function bare(_, value) {
  return value && typeof value === "object" && !Array.isArray(value) ? Object.setPrototypeOf(value, null) : value;
}

/** For the service's own figures, such as counts and times. */
export const parseFigures = (text) => JSON.parse(text, bare);

/** For data. A number keeps its digits: `textOf` and `JSON.stringify` give them back. */
export function parseExact(text) {
  const keep = (key, value, { source }) => (typeof value === "number" ? JSON.rawJSON(source) : bare(key, value));
  return JSON.parse(text, keep);
}

export const textOf = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** The columns in a `Postline-Types` line. An object would move a name such as "1" to the front. */
export function columnsOf(line) {
  const words = (line.match(/"(?:[^"\\]|\\.)*"/g) ?? []).map((word) => JSON.parse(word));
  return words.flatMap((name, index) => (index % 2 ? [] : [{ name, type: words[index + 1] }]));
}

export const isExact = (type) => /^(DECIMAL\(.*\)|U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER)$/.test(type);
export const isNumeric = (type) => isExact(type) || type === "DOUBLE" || type === "FLOAT";

/** Of two exact numbers that have the same scale. */
export function subtract(first, second) {
  const scale = first.split(".")[1]?.length ?? 0;
  const units = BigInt(first.replace(".", "")) - BigInt(second.replace(".", ""));
  const digits = String(units < 0n ? -units : units).padStart(scale + 1, "0");
  return (units < 0n ? "-" : "") + (scale ? `${digits.slice(0, -scale)}.${digits.slice(-scale)}` : digits);
}
