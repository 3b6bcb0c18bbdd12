// The routes as a flow from the topics to the sinks, with this worker's live figures.

import { get } from "./api.js";
import { fill, h, show } from "./dom.js";
import { compact, count, duration, plural } from "./format.js";
import { ago, badge, empty, facts, fold, heading, href, toneOf } from "./parts.js";

const POLL_SECONDS = 2;
/** A rate is the mean over this many polls. */
const POLLS_A_RATE = 5;

export function overview({ watch }) {
  const [alerts, tiles, chart] = [h("div"), h("div"), h("div")];
  const samples = [];
  watch(async () => {
    const status = await get("api/status");
    samples.push(status);
    if (samples.length > POLLS_A_RATE + 1) samples.shift();
    const sinks = status.sinks.map((sink) => ({ ...sink, rate: rateOf(sink, samples[0], status) }));
    sinks.sort((one, other) => firstRoute(one) - firstRoute(other));

    show(alerts, status.not_ready, (why) => h("p.problem.banner", `The worker is not ready: ${why}`));
    show(tiles, totals(status, sinks), (figures) => h("div.tiles", figures.map(tile)));
    show(chart, layoutOf(status, sinks), flow);
    for (const [index, lane] of chart.querySelectorAll(".lane").entries()) update(lane, sinks[index]);
    show(chart.querySelector(".sources"), sourcesOf(status), sources);
  }, POLL_SECONDS);
  return [heading("Overview", "Where events go, as this worker sees it. Counts begin at its start."), alerts, tiles, chart];
}

const firstRoute = (sink) => sink.routes[0]?.index ?? Number.MAX_SAFE_INTEGER;

/** Deliveries a second, or null until there are two samples. */
function rateOf(sink, before, now) {
  const seconds = (Date.parse(now.time) - Date.parse(before.time)) / 1000;
  const done = sink.counts.done - before.sinks.find(({ name }) => name === sink.name)?.counts.done;
  return seconds > 0 && done >= 0 ? done / seconds : null;
}

const orDash = (number, format) => (number === null ? "–" : format(number));

function totals({ approvals, unreadable }, sinks) {
  const sum = (name) => (sinks.some((sink) => sink[name] === null) ? null : sinks.reduce((all, sink) => all + sink[name], 0));
  const failing = sinks.filter((sink) => sink.state === "failing").length;
  const dead = unreadable === null ? null : sum("dead") + unreadable;
  const open = approvals && approvals.pending + approvals.failed;
  return [
    { label: "Deliveries / s", value: orDash(sum("rate"), compact) },
    { label: failing ? `Lag, ${plural(failing, "sink")} failing` : "Lag, in records", value: count(sum("lag")), tone: failing && "bad" },
    approvals && { label: "Open approvals", value: count(open), tone: approvals.failed ? "bad" : open && "warn", link: href("approvals") },
    { label: "Dead letters", value: orDash(dead, count), tone: dead && "bad", link: href("dead") },
  ].filter(Boolean);
}

function tile({ label, value, tone, link }) {
  return h(`${link ? "a" : "div"}.card.tile`, { href: link, "data-tone": tone || null }, h("b", value), label);
}

/** The part of the status that only a reload changes. */
function layoutOf(status, sinks) {
  return sinks.map(({ name, routes }) => ({
    routes: routes.map(({ name, types, when }) => ({ name, types, when })),
    callers: status.sinks.filter((sink) => sink.calls.includes(name)).map((sink) => sink.name),
  }));
}

function flow(lanes) {
  const wires = h("svg.wires", { "aria-hidden": "true" });
  const lane = ({ routes, callers }) => {
    const called = callers.length > 0 && h("div.route.called", `Called by ${callers.join(", ")}`);
    const inlets = routes.length || called ? [routes.map(route), called] : h("div.route.called", "No route leads here");
    return h("section.lane", h("div.inlets", inlets), h("div.outlet"));
  };
  const node = h("div.flow", wires, h("div.sources"), h("div.lanes", lanes.length ? lanes.map(lane) : empty("The config has no sinks")));
  const observer = new ResizeObserver(() => (node.isConnected ? drawWires(node, wires) : observer.disconnect()));
  for (const part of [node, ...node.querySelectorAll(".sources, .outlet, .route")]) observer.observe(part);
  return node;
}

const isForActivity = ({ types }) => types.some((type) => type.startsWith("eventfan."));

function route(route) {
  const { name, types, when } = route;
  const patterns = types.join(", ");
  const rule = h("code", name !== patterns && patterns, when && [" ", h("i", "when"), " ", when]);
  const events = href("history", { type: types, receipts: isForActivity(route) ? "on" : "" });
  return fold(".route", [h("strong", name), rule, h("span.tally", { title: "Delivered" })], () => [
    facts([["Type", h("code", patterns)], ["When", when && h("code", when)]]),
    h("a", { href: events }, "Events of this type"),
  ]);
}

function sourcesOf({ topics, inputs, sinks }) {
  return { topics, inputs, hasActivity: sinks.some((sink) => sink.routes.some(isForActivity)) };
}

function sources({ topics, inputs, hasActivity }) {
  const queue = (input) => [h("code", input.queue), input.problem && h("p.problem", input.problem)];
  return h(
    "div.card.source",
    h("small", topics.length > 1 ? "Kafka topics" : "Kafka topic"),
    topics.map((topic) => h("code", topic)),
    hasActivity && h("small", "and own activity"),
    inputs.length > 0 && [h("small", "Fed from RabbitMQ"), inputs.map(queue)],
  );
}

function update(lane, { routes, ...sink }) {
  lane.dataset.tone = toneOf(sink.state) ?? "";
  for (const [index, tally] of lane.querySelectorAll(".tally").entries()) tally.textContent = compact(routes[index].counts.done);
  const outlet = lane.querySelector(".outlet");
  if (!outlet.firstChild) fill(outlet, h("div.card.sink", h("div"), h("div.trouble"), h("div.trouble")));
  const [figures, dead, error] = outlet.firstChild.children;
  fill(figures, sinkFigures(sink));
  show(dead, sink.dead, (number) => h("a", { href: href("dead", { sink: sink.name }) }, plural(number, "dead letter")));
  const isCurrent = sink.state === "failing" || sink.state === "waiting";
  show(error, sink.last_error && [sink.last_error, sink.last_error_at, isCurrent], ([cause, time]) => {
    return h(isCurrent ? "p.problem" : "p.muted", time && h("small", "Last error, ", ago(time)), cause);
  });
}

function sinkFigures({ name, kind, state, rate, lag, lag_seconds, parked, counts }) {
  const figure = (value, label) => h("div", h("b", value), h("small", label));
  const behind = lag > 0 && lag_seconds >= 1 ? `lag, ${duration(lag_seconds)}` : "lag";
  return [
    h("div.title", h("h2", name, " ", kind !== name && h("span.muted", kind)), badge(state)),
    h("div.figures", figure(orDash(rate, compact), "per second"), figure(compact(lag), behind), figure(compact(counts.done), "delivered")),
    parked > 0 && h("p.problem", `${compact(parked)} parked. See `, h("code", `eventfan parked list --sink ${name}`)),
  ];
}

/** Curves from the source to each route, and from each route to its sink. */
function drawWires(flow, wires) {
  const origin = flow.getBoundingClientRect();
  const port = (node, side) => {
    const box = node.getBoundingClientRect();
    return [box[side] - origin.left, box.top + box.height / 2 - origin.top];
  };
  const wire = (from, to) => {
    const [[x1, y1], [x2, y2]] = [port(from, "right"), port(to, "left")];
    const middle = (x1 + x2) / 2;
    return h(from.matches(".called") ? "path.called" : "path", { d: `M${x1} ${y1}C${middle} ${y1} ${middle} ${y2} ${x2} ${y2}` });
  };
  const source = flow.querySelector(".sources");
  const through = (inlet) => [!inlet.matches(".called") && wire(source, inlet), wire(inlet, inlet.closest(".lane").querySelector(".outlet"))];
  fill(wires, [...flow.querySelectorAll(".route")].map(through));
}
