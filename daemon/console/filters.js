// What is typed under a column's name, as the terms that `/v1/pages` takes.

import { isNumeric } from "./exact.js";

export const FILTER_HELP = "Filter by text, =exact, !=other, >100, <=0, 10..20, null or not null.";

export function termsOf({ name: column, type }, typed) {
  const words = typed.trim();
  // Commas are dropped only where the console itself would write them.
  const plain = (value) =>
    isNumeric(type) && /^-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$/.test(value) ? value.replaceAll(",", "") : value;
  const term = (test, value) => ({ column, test, value: plain(value.trim()) });
  if (!words) return [];
  if (/^(not )?null$/i.test(words)) return [{ column, test: words.toLowerCase() }];
  const [, sign, rest] = words.match(/^(<>|!=|<=|>=|=|<|>)(.*)$/s) ?? [];
  if (sign) return [term(sign === "!=" ? "<>" : sign, rest)];
  if (type === "TEXT") return [term("contains", words)];
  const [, low, high] = words.match(/^(.+?)\.\.(.+)$/) ?? [];
  return low ? [term(">=", low), term("<=", high)] : [term("=", words)];
}
