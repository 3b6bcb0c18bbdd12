// The routes as a flow from the topics to the sinks.

import { fill, h, show } from "./dom.js";
import { badge } from "./parts.js";
import { isForActivity, showRoutes } from "./routes.js";

/** With more, the drawing is a tangle. Each sink's row still lists its routes. */
const MOST_SINKS = 8;

const firstRoute = (sink) => sink.routes[0]?.index ?? Number.MAX_SAFE_INTEGER;

export function flowChart() {
  const node = h("section");
  function update(status) {
    const isDrawn = status.sinks.length > 0 && status.sinks.length <= MOST_SINKS;
    const sinks = status.sinks.toSorted((one, other) => firstRoute(one) - firstRoute(other));
    show(node, isDrawn && layoutOf(sinks), flow);
    if (!isDrawn) return;
    show(node.querySelector(".sources"), sourcesOf(status), sources);
    for (const [index, lane] of node.querySelectorAll(".lane").entries()) {
      showRoutes(lane.querySelector(".routes"), sinks[index].routes);
      show(lane.querySelector(".state"), sinks[index].state, badge);
    }
  }
  return { node, update };
}

/** The part of the status that only a new config changes. */
function layoutOf(sinks) {
  return sinks.map(({ name, state, routes }) => ({
    name,
    isUnused: state === "no routes",
    routeCount: routes.length,
    callers: sinks.filter((sink) => sink.calls.includes(name)).map((sink) => sink.name),
  }));
}

function flow(lanes) {
  const wires = h("svg.wires", { "aria-hidden": "true" });
  const node = h("div.flow", wires, h("div.sources"), h("div.lanes", lanes.map(lane)));
  const observer = new ResizeObserver(() => (node.isConnected ? drawWires(node, wires) : observer.disconnect()));
  for (const part of [node, ...node.querySelectorAll(".sources, .inlets")]) observer.observe(part);
  return h("div", h("h2", "Routes"), node);
}

function lane({ name, isUnused, routeCount, callers }) {
  const notes = [];
  if (callers.length) notes.push(`Called by ${callers.join(", ")}`);
  else if (isUnused) notes.push("No route leads here");
  else if (!routeCount) notes.push("No route in this worker’s config");
  const outlet = h("div.card.title.outlet", h("strong", name), h("div.state"));
  return h("div.lane", h("div.inlets", h("div.routes"), notes.map((note) => h("div.route.called", note))), outlet);
}

function sourcesOf({ topics, inputs, sinks }) {
  const queues = inputs.map((input) => input.queue);
  return { topics, queues, hasActivity: sinks.some((sink) => sink.routes.some(isForActivity)) };
}

function sources({ topics, queues, hasActivity }) {
  return h(
    "div.card.source",
    h("small", topics.length > 1 ? "Kafka topics" : "Kafka topic"),
    topics.map((topic) => h("code", topic)),
    hasActivity && h("small", "and own activity"),
    queues.length > 0 && [h("small", "Fed from RabbitMQ"), queues.map((queue) => h("code", queue))],
  );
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
