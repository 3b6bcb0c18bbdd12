// One sink's row, which opens to its particulars.

import { call } from "./api.js";
import { h, show, sync } from "./dom.js";
import { count, duration, plural } from "./format.js";
import { action, ago, badge, confirmed, facts, href, toast, toneOf } from "./parts.js";
import { showRoutes } from "./routes.js";
import { MEASURES, captionedChart, chart, figureOf } from "./trend.js";

const PAUSE = {
  verb: "Pause",
  path: "pause",
  done: "Paused",
  consequence: "Every worker stops delivering to it. Its events wait in Kafka, for as long as the topic keeps them.",
};
const RESUME = { verb: "Resume", path: "resume", done: "Resumed", consequence: "Every worker goes on from where it stopped." };

export function sinkRow(name, canOperate) {
  const [kind, state, cause, links] = [h("span.muted"), h("div.state"), h("p.why"), h("div.links")];
  const toggle = h("button.name", { type: "button", "aria-expanded": "false", onclick: openOrClose }, h("strong", name), " ", kind);
  const gauges = MEASURES.map((measure) => gauge(measure, name));
  const control = canOperate ? pauseButton(name) : null;
  const details = particulars(name);
  const line = h("div.sink-line", toggle, state, gauges.map((each) => each.node), control?.node);
  const node = h("li.sink", { "data-sink": name }, line, h("div.remarks", cause, links), details.node);
  let latest;

  function openOrClose() {
    details.node.hidden = !details.node.hidden;
    toggle.ariaExpanded = !details.node.hidden;
    update(...latest);
  }

  function update(sink, hour) {
    latest = [sink, hour];
    node.dataset.tone = toneOf(sink.state) ?? "";
    show(kind, sink.kind !== name && sink.kind, (text) => h("span", text));
    show(state, sink.state, badge);
    show(cause, sink.cause, (text) => h("span", text));
    updateLinks(links, sink);
    for (const each of gauges) each.update(sink, hour);
    control?.update(sink);
    if (!details.node.hidden) details.update(sink, hour);
  }
  return { node, update };
}

/** A present figure beside its last hour. */
function gauge(measure, name) {
  const [figure, history] = [h("b"), h("div")];
  function update(sink, hour) {
    figure.textContent = figureOf(measure, sink[measure.name]);
    show(history, hour.key, () => chart(measure, hour.series(measure, name)));
  }
  return { node: h("div.gauge", h("span.unseen", measure.title), figure, history), update };
}

/** A link outlasts a change of its count, and so keeps the focus. */
function updateLinks(parent, { name, parked, dead }) {
  const piles = [
    parked > 0 && { page: "parked", tone: "warn", text: `${count(parked)} parked` },
    dead > 0 && { page: "dead", tone: "bad", text: plural(dead, "dead letter") },
  ].filter(Boolean);
  const link = ({ page, tone }) => h("a", { href: href(page, { sink: name }), "data-tone": tone });
  sync(parent, piles, (pile) => pile.page, link);
  for (const [index, { text }] of piles.entries()) parent.children[index].textContent = text;
}

function pauseButton(name) {
  let offer;
  const node = action(".steer", "", async () => {
    const { verb, path, done, consequence } = offer;
    // Rows move as sinks fail and recover, so a click may have been meant for another.
    if (!(await confirmed(`${verb} ${name}?`, consequence, verb, ".primary"))) return;
    await call("POST", `api/sinks/${encodeURIComponent(name)}/${path}`);
    toast(`${done} ${name}.`);
  });
  function update({ state }) {
    offer = state === "paused" ? RESUME : PAUSE;
    show(node, offer.verb, (verb) => h("span", verb));
    node.ariaLabel = `${offer.verb} ${name}`;
    node.disabled = state === "no routes";
  }
  return { node, update };
}

function particulars(name) {
  const [charts, figures, error, routes] = [h("div"), h("div"), h("div"), h("div.routes")];
  function update(sink, hour) {
    const titled = (measure) => h("div", h("small", measure.title), captionedChart(measure, hour.series(measure, name)));
    show(charts, hour.key, () => h("div.charts", MEASURES.map(titled)));
    show(figures, factsOf(sink), facts);
    show(error, sink.last_error && [sink.last_error, sink.last_error_at], ([text, time]) => {
      return h("p", h("small", "Last error, ", ago(time)), text);
    });
    showRoutes(routes, sink.routes);
  }
  return { node: h("div.body", { hidden: true }, charts, figures, error, routes), update };
}

function factsOf({ kind, workers, lag, lag_seconds, counts }) {
  const records = lag === null ? "unknown" : plural(lag, "record");
  const age = lag > 0 && lag_seconds >= 1 ? `, ${duration(lag_seconds)} behind` : "";
  return [
    ["Kind", kind],
    ["Read by", plural(workers, "worker")],
    ["Lag", `${records}${age}`],
    ["Delivered", `${count(counts.done)}, since the live workers started`],
  ];
}
