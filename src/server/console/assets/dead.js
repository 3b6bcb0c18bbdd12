// Dead letters: inspect, replay, drop.

import { call } from "./api.js";
import { h } from "./dom.js";
import { deliveryCell, listing } from "./listing.js";
import { action, badge, confirmed, heading, stamp, toast } from "./parts.js";

export function deadLetters(context) {
  const canOperate = context.can("operate");
  const hint = canOperate ? "Each stays until it is replayed or dropped." : "This token can look, but not replay or drop.";
  const list = listing(context, {
    name: "dead",
    nouns: ["dead letter", "dead letters"],
    none: "Nothing has been refused.",
    summary,
    particulars: (letter) => [["Cause", letter.cause]],
    controls: (...about) => canOperate && controls(...about),
  });
  return [heading("Dead letters", `Deliveries that were refused. ${hint}`), ...list];
}

function summary(letter) {
  const what = letter.event ? deliveryCell(letter) : h("span", badge("unreadable"));
  return [stamp(letter.time), what, h("span.cause", letter.cause)];
}

function controls(letter, path, reload) {
  const replay = async () => {
    const { delivered, refused } = await call("POST", `${path}/replay`);
    if (delivered) toast("Replayed.");
    else if (refused) toast("Refused again. The letter stays, with its new cause.", "bad");
    else toast(letter.sink ? "The routes no longer send this event to its sink." : "The record is still unreadable.", "warn");
    await reload();
  };
  const drop = async () => {
    if (!(await confirmed("Drop this dead letter?", "It is removed without being delivered.", "Drop", ".danger"))) return;
    await call("DELETE", path);
    toast("Dropped.");
    await reload();
  };
  return [action(".primary", "Replay", replay), action(".danger", "Drop", drop)];
}
