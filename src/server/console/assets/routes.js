// A sink's routes, as boxes that open to the whole rule.

import { h, sync } from "./dom.js";
import { compact } from "./format.js";
import { facts, fold, href } from "./parts.js";

export const isForActivity = ({ types }) => types.some((type) => type.startsWith("eventfan."));

/** Only a box's count of deliveries changes, so that an open one stays open. */
export function showRoutes(parent, routes) {
  sync(parent, routes, ({ name, types, when }) => JSON.stringify([name, types, when]), box);
  for (const [index, tally] of parent.querySelectorAll(".tally").entries()) tally.textContent = compact(routes[index].counts.done);
}

function box(route) {
  const { name, types, when } = route;
  const patterns = types.join(", ");
  const rule = h("code", name !== patterns && patterns, when && [" ", h("i", "when"), " ", when]);
  const tally = h("span.tally", { title: "Delivered since the live workers started" });
  const events = href("history", { type: types, receipts: isForActivity(route) ? "on" : "" });
  return fold(".route", [h("strong", name), rule, tally], () => [
    facts([["Type", h("code", patterns)], ["When", when && h("code", when)]]),
    h("a", { href: events }, "Events of this type"),
  ]);
}
