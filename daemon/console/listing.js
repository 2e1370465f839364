// A passage of the program, with its line numbers, and with its keywords, comments and literals marked.

import { h } from "./dom.js";

const SQL_WORDS = `all and as asof between by case cast check create cross distinct else end except exists false filter
  from full group having in input insert interval into is join key left like limit local not null on or order output over
  partition primary qualify right rollup select stream then true union unnest using view when where window with`;
const PYTHON_WORDS = "and break continue def elif else False for if in is None not or pass raise return True while";

function grammar(comment, words, flags) {
  const keyword = `\\b(?:${words.trim().split(/\s+/).join("|")})\\b`;
  return new RegExp(`(${comment}.*)|('[^']*'|"[^"]*"|\\b\\d[\\d.]*)|(${keyword})`, flags);
}

const [SQL, PYTHON] = [grammar("--", SQL_WORDS, "i"), grammar("#", PYTHON_WORDS, "")];
const MARKS = [null, "span.comment", "span.literal", "span.keyword"];

export function listing({ file, line, text }) {
  const marked = (piece, index) => piece && (MARKS[index % 4] ? h(MARKS[index % 4], piece) : piece);
  const lines = text.split("\n").map((each) => h("li", each.split(file.endsWith(".py") ? PYTHON : SQL).map(marked)));
  return h("figure.listing", h("figcaption", `${file}:${line}`), h("ol", { start: line }, lines));
}
