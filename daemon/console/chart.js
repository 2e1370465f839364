// A line chart of the samples. The plot stretches to its card, so its labels are HTML around it.

import { h, svg } from "./dom.js";
import { duration } from "./format.js";
import { GAP_MS, KEPT_MS, latest, samples } from "./samples.js";

const COLOURS = 5;
const SPANS_MS = [60000, 120000, 300000, KEPT_MS];

/** Each series is `[name, sample => value]`. The axis goes up to `least` or more. */
export function chart(title, series, spell, least) {
  const end = latest().time;
  const span = SPANS_MS.find((each) => end - samples[0].time <= each) ?? KEPT_MS;
  const peak = Math.max(...series.map(([, read]) => Math.max(...samples.map((each) => read(each) ?? 0))));
  const top = rounded(Math.max(least, peak));
  const point = (time, value) =>
    `${(100 - (100 * (end - time)) / span).toFixed(2)} ${(100 - (100 * value) / top).toFixed(2)}`;
  const line = ([, read], index) => svg(`path.line.series-${index % COLOURS}`, { d: course(read, point) });
  const key = ([name, read], index) =>
    h(`li.series-${index % COLOURS}`, h("span.note", name), h("span", spell(read(latest()) ?? null)));
  const plot = { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img" };
  return h(
    "div.chart",
    h(
      "div.scale",
      [top, top / 2, 0].map((value) => h("span", value ? spell(value) : "0")),
    ),
    svg(
      "svg",
      { ...plot, "aria-label": `${title}, at most ${spell(peak)} in the last ${duration(span / 1000)}` },
      svg("path.rule", { d: "M0 0H100M0 50H100M0 100H100" }),
      series.map(line),
    ),
    h("div.times", h("span", `${duration(span / 1000)} ago`), h("span", "now")),
    h("ul.legend", series.map(key)),
  );
}

/** Broken where nothing is known. A lone value is a dot. */
function course(read, point) {
  let lastTime = -Infinity;
  const steps = samples.map((sample) => {
    const value = read(sample) ?? null;
    const isJoined = sample.time - lastTime < GAP_MS;
    lastTime = value === null ? -Infinity : sample.time;
    return value === null ? "" : `${isJoined ? "L" : "M"}${point(sample.time, value)}${isJoined ? "" : "h0"}`;
  });
  return steps.join("");
}

/** Up to a number whose half is round too. */
function rounded(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}
