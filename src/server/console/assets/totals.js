// The figures of all sinks together.

import { h, show } from "./dom.js";
import { count, plural } from "./format.js";
import { href } from "./parts.js";
import { MEASURES, captionedChart, figureOf } from "./trend.js";

/** Null if any of them is, since a part must not pass for the whole. */
const sum = (numbers) => (numbers.includes(null) ? null : numbers.reduce((all, number) => all + number, 0));

export function totals() {
  const tiles = MEASURES.map(tile);
  const [parked, dead, approvals] = [pile("Parked", "parked"), pile("Dead letters", "dead"), pile("Open approvals", "approvals")];
  const former = h("div.former");
  const piles = h("div.card.piles", parked.node, dead.node, approvals.node);
  const node = h("div.tiles", tiles.map((each) => each.node), piles, former);

  function update(status, hour) {
    const ofSinks = (name) => status.sinks.map((sink) => sink[name]);
    const ofFormerSinks = Object.entries(status.dead_of_former_sinks);
    for (const each of tiles) each.update(ofSinks, hour);
    parked.update(sum(ofSinks("parked")), "warn");
    dead.update(sum([...ofSinks("dead"), status.unreadable, ...ofFormerSinks.map(([, letters]) => letters)]), "bad");
    approvals.node.hidden = !status.approvals;
    if (status.approvals) {
      const { pending, failed } = status.approvals;
      approvals.update(pending + failed, failed ? "bad" : "warn");
    }
    show(former, ofFormerSinks.length > 0 && ofFormerSinks, formerSinks);
  }
  return { node, update };
}

function tile(measure) {
  const [figure, history] = [h("b"), h("div")];
  function update(ofSinks, hour) {
    figure.textContent = figureOf(measure, sum(ofSinks(measure.name)));
    show(history, hour.key, () => captionedChart(measure, hour.series(measure)));
  }
  return { node: h("div.card.tile", h("div.title", h("span", measure.title), figure), history), update };
}

/** A count of things that wait for somebody, as a link to their page. */
function pile(label, page) {
  const figure = h("b");
  function update(number, tone) {
    figure.textContent = number === null ? "?" : count(number);
    figure.dataset.tone = number ? tone : "";
  }
  return { node: h("a.title", { href: href(page) }, h("span", label), figure), update };
}

function formerSinks(counts) {
  const link = ([sink, letters]) => h("a", { href: href("dead", { sink }) }, `${plural(letters, "dead letter")} of ${sink}`);
  return h("p.names", h("span.muted", "From sinks that have left the config:"), counts.map(link));
}
