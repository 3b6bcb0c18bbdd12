// The last hour's figures, and small charts of them.

import { h } from "./dom.js";
import { duration, roughly } from "./format.js";

const STEP_SECONDS = 30;
const MOST_STEPS = 120;
/** A young deployment's charts span less than an hour, or its few points would be a sliver at the edge. */
const FEWEST_STEPS = 10;
/** A point is written a little after its step, and fetched later still. Until then, it is not missing. */
const GRACE_MS = 15_000;
/** Of the drawing. Its width is one unit a step. */
const HEIGHT = 100;

/** `name` is the field of a sink, and of a point. A chart reaches at least `scale`, so that a trifle looks like one. */
export const MEASURES = [
  { name: "rate", title: "Deliveries / s", tone: "info", scale: 1 },
  { name: "failures", title: "Failures / s", tone: "bad", scale: 0.1 },
  { name: "lag", title: "Lag, in records", tone: "warn", scale: 20 },
];

const stepAt = (ms) => Math.floor(ms / 1000 / STEP_SECONDS);

export class Hour {
  /** For each step up to now, the figures by sink. A step without a point is undefined. */
  #steps;

  constructor(points, now) {
    const byStep = new Map(points.map((point) => [stepAt(Date.parse(point.time)), point.sinks]));
    const last = Math.max(stepAt(Date.parse(now) - GRACE_MS), ...byStep.keys());
    const first = Math.min(last - FEWEST_STEPS + 1, ...byStep.keys());
    const length = Math.min(last - first + 1, MOST_STEPS);
    this.#steps = Array.from({ length }, (_, index) => byStep.get(last - length + 1 + index));
    /** It changes when the charts do. */
    this.key = `${last} ${points.length} ${points.at(-1)?.time}`;
  }

  /** The values of one sink, or without one the sums of all. A gap is null. */
  series(measure, sink) {
    return this.#steps.map((bySink) => {
      if (!bySink) return null;
      const chosen = Object.entries(bySink).filter(([name]) => !sink || name === sink);
      // A value such as `2.0` comes as `Digits`.
      return chosen.reduce((sum, [, figures]) => sum + Number(figures[measure.name]), 0);
    });
  }
}

const isKnown = (value) => value !== null;
const timeOf = (steps) => duration(steps * STEP_SECONDS);

/** A drawing with a text alternative. */
export function chart(measure, values) {
  const peak = Math.max(0, ...values);
  const runs = runsOf(values, Math.max(peak, measure.scale));
  const line = runs.map(({ start, top, edge }) => `M${start} ${top}${edge}`);
  const area = runs.map(({ start, edge }) => `M${start} ${HEIGHT}${edge}V${HEIGHT}Z`);
  const drawing = h(
    "svg",
    { viewBox: `0 0 ${values.length} ${HEIGHT}`, preserveAspectRatio: "none" },
    h("path.floor", { d: `M0 ${HEIGHT}H${values.length}` }),
    h("path.area", { d: area.join("") }),
    h("path.line", { d: line.join("") }),
  );
  const words = inWords(measure, values);
  return h("div.chart", { role: "img", "aria-label": words, title: words, "data-tone": peak > 0 && measure.tone }, drawing);
}

/** A chart with its span and peak below it. */
export function captionedChart(measure, values) {
  const span = h("span", `Last ${timeOf(values.length)}`);
  const peak = h("span", `peak ${roughly(Math.max(0, ...values))}`);
  const caption = values.some(isKnown) ? [span, peak] : "No data yet";
  return h("div", chart(measure, values), h("div.axis", { "aria-hidden": "true" }, caption));
}

/** The stretches between gaps. Each value is a level as wide as its step, so that a lone one shows too. */
function runsOf(values, scale) {
  const runs = [];
  for (const [index, value] of values.entries()) {
    if (!isKnown(value)) continue;
    const top = HEIGHT - Math.round((HEIGHT * value) / scale);
    if (index === 0 || !isKnown(values[index - 1])) runs.push({ start: index, top, edge: "" });
    runs.at(-1).edge += `V${top}h1`;
  }
  return runs;
}

function inWords({ title }, values) {
  const known = values.filter(isKnown);
  if (!known.length) return `${title}: no data yet.`;
  const [latest, lowest, peak] = [known.at(-1), Math.min(...known), Math.max(...known)].map(roughly);
  const missing = values.length - values.findIndex(isKnown) - known.length;
  const gaps = missing ? ` No data for ${timeOf(missing)}.` : "";
  return `${title}, last ${timeOf(values.length)}: latest ${latest}, lowest ${lowest}, peak ${peak}.${gaps}`;
}

/** A measure's present value. A rate is null for the first seconds, and a lag when Kafka does not give it. */
export function figureOf(measure, value) {
  if (isKnown(value)) return roughly(value);
  return measure.name === "lag" ? "?" : "–";
}
