// Events over time. Each bar is a link to its stretch of time, and the arrow keys move between them.

import { h } from "./dom.js";
import { count, duration, moment } from "./format.js";

/** A few events get narrow bars in the middle, not one that fills the chart. */
const FEWEST_SLOTS = 40;

export function histogram({ interval_seconds, counts }, linkTo) {
  const interval = interval_seconds * 1000;
  const starts = counts.map((bucket) => Date.parse(bucket.key));
  const used = Math.round((starts.at(-1) - starts[0]) / interval) + 1;
  const slots = Math.max(used, FEWEST_SLOTS);
  const first = starts[0] - Math.floor((slots - used) / 2) * interval;
  const most = Math.max(...counts.map((bucket) => bucket.count));
  const percent = (share) => `${share * 100}%`;

  const caption = h("span", `Tallest bar: ${count(most)}`);
  const bars = counts.map((bucket, index) => {
    const [since, until] = [starts[index], starts[index] + interval].map((time) => new Date(time).toISOString());
    const label = `${count(bucket.count)} from ${moment(since)}`;
    const explain = () => (caption.textContent = label);
    const style = { left: percent((starts[index] - first) / interval / slots), width: percent(1 / slots) };
    return h(
      "a",
      { href: linkTo({ since, until }), "aria-label": label, tabindex: index ? -1 : 0, style, onfocus: explain, onpointerenter: explain },
      h("span", { style: { height: percent(bucket.count / most) } }),
    );
  });
  const onkeydown = ({ key, target }) => {
    ({ ArrowLeft: target.previousElementSibling, ArrowRight: target.nextElementSibling })[key]?.focus();
  };
  return h(
    "div.histogram",
    h("div.axis", h("span", `${duration(interval_seconds)} a bar`), caption),
    h("div.bars", { role: "group", "aria-label": "Events over time", onkeydown }, bars),
    h("div.axis", h("span", moment(first)), h("span", moment(first + slots * interval))),
  );
}
