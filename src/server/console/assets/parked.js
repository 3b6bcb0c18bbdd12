// Parked deliveries: what waits and why, to retry or give up.

import { call, query } from "./api.js";
import { h } from "./dom.js";
import { plural } from "./format.js";
import { deliveryCell, listing } from "./listing.js";
import { action, ago, confirmed, heading, stamp, toast } from "./parts.js";

const NOUNS = ["parked delivery", "parked deliveries"];

export function parked(context) {
  const canOperate = context.can("operate");
  const hint = canOperate ? "The workers retry them by themselves." : "This token can look, but not retry or give up.";
  const list = listing(context, {
    name: "parked",
    nouns: NOUNS,
    none: "Nothing waits for another attempt.",
    summary: (delivery) => [stamp(delivery.since), deliveryCell(delivery), whyParked(delivery)],
    particulars: ({ cause, next }) => [["Cause", cause], ["Next due", next && stamp(next)]],
    controls: (...about) => canOperate && controls(...about),
    controlsForAll: (...about) => canOperate && controlsForAll(...about),
  });
  return [heading("Parked", `Deliveries that failed, or wait behind one that did. ${hint}`), ...list];
}

/** The cause, and what happens next. */
export function whyParked({ cause, attempts, next, order }) {
  const asked = order && `${order.actor} asked to ${order.kind.replace("-", " ")}`;
  const due = next && [attempts > 0 && `${plural(attempts, "attempt")}, `, "next due ", ago(next)];
  return h("span", h(next ? "span.cause" : "span.muted", cause), h("small", asked ?? due));
}

function controls(_, path, reload) {
  const giveUp = async () => {
    const consequence = "It becomes a dead letter, and those behind it go on.";
    if (await confirmed("Give up this delivery?", consequence, "Give up", ".danger")) await order(path, "give-up", {}, reload);
  };
  return [action(".primary", "Retry now", () => order(path, "retry", {}, reload)), action(".danger", "Give up", giveUp)];
}

function controlsForAll({ filter, isFiltered, total }, reload) {
  const giveUp = async () => {
    const which = isFiltered ? "All that match the filter by then" : "All that are parked by then";
    const consequence = `${which}, on every page, become dead letters.`;
    const isMeant = await confirmed(`Give up ${plural(total, ...NOUNS)}?`, consequence, "Give up", ".danger");
    if (isMeant) await order("api/parked", "give-up", { ...filter, all: isFiltered ? "" : "true" }, reload);
  };
  return [action("", "Retry all", () => order("api/parked", "retry", filter, reload)), action(".danger", "Give up all", giveUp)];
}

async function order(path, kind, filter, reload) {
  const { asked } = await call("POST", `${path}/${kind}${query(filter)}`);
  const deliveries = plural(asked, "delivery", "deliveries");
  if (!asked) toast("Nothing to do: they have ended, or are being given up.", "warn");
  else if (kind === "retry") toast(`Asked the workers to try ${deliveries} as soon as the sink and each key’s order allow.`);
  else toast(`Asked the workers to give up ${deliveries}.`);
  await reload();
}
