// What the events of a timeline still wait for, and what cannot be known about that.

import { h } from "./dom.js";
import { plural, shortType } from "./format.js";
import { whyParked } from "./parked.js";
import { ago, badge, href } from "./parts.js";

/** Each of `sinks` has a `name`, `state`, `lag` and `cause`. The result is null if there is nothing to say. */
export function stillWaiting({ parked, approvals, unconfirmed, truncated }, sinks) {
  const sinkOf = ({ sink }) => sinks.find(({ name }) => name === sink);
  const items = [
    ...(parked ?? []).map((delivery) => parkedItem(delivery, sinkOf(delivery))),
    ...approvals.map(approvalItem),
    ...(unconfirmed ?? []).map((delivery) => unconfirmedItem(delivery, sinkOf(delivery))),
  ];
  const caveats = [
    !parked && "The parked deliveries could not be read yet, so any that wait there are not shown as parked.",
    !unconfirmed && "This timeline may lack receipts, so it cannot tell which deliveries have yet to be made.",
    unconfirmed?.length > 0 &&
      "“No receipt” goes by today’s routes. A receipt takes a few seconds to appear. None comes if the route " +
        "is newer than the event, if the sink started after it or skipped it, or if it has no recipient.",
    truncated && "More is waiting than is shown here.",
  ].filter(Boolean);
  if (!items.length && !caveats.length) return null;
  const title = items.length > 0 && h("h2", "Still waiting");
  return h("section.card.waiting", title, title && h("ol", items), caveats.map((text) => h("p.muted", text)));
}

const item = (state, what, ...why) => h("li", badge(state), h("div", what, why));

function nameOf({ event, sink, recipient }) {
  return [shortType(event.type), ` ${event.id} to ${sink}`, recipient && `, for ${recipient}`];
}

function parkedItem(delivery, sink) {
  const link = h("a", { href: href("parked", { sink: delivery.sink, event: delivery.event.id }) }, nameOf(delivery));
  const isHeldUp = sink && sink.state !== "running";
  return item("parked", link, h("div", whyParked(delivery)), isHeldUp && h("small", stateOf(sink)));
}

function approvalItem({ sink, key, state, step, waiting_for: people, deadline, problem }) {
  const isInInbox = state === "pending" || state === "failed";
  const link = h("a", { href: href("approvals", { view: isInInbox ? "" : "decided" }) }, `Approval at ${sink}`, key && `: ${key}`);
  const whom = people.length ? people.join(", ") : "a decision";
  const undecided = [`Waits for ${whom}`, step && ` in step ${step}`, ". Its deadline is ", ago(deadline), "."];
  const why = state === "pending" ? undecided : "The decision has not been passed on yet.";
  return item(state, link, h("small", why), problem && h("span.cause", problem));
}

function unconfirmedItem(delivery, sink) {
  const route = `By the route ${delivery.route}${delivery.conditional ? ", if its condition holds" : ""}. `;
  // A sink that runs keeps its last error, which then explains nothing.
  const error = sink?.state !== "running" && sink?.cause;
  return item("no receipt", nameOf(delivery), h("small", route, sink && stateOf(sink)), error && h("span.cause", error));
}

function stateOf({ state, lag }) {
  return `The sink’s state: ${state}${lag > 0 ? `, ${plural(lag, "record")} behind` : ""}.`;
}
