// The list of sinks, with those in trouble first, and its filter.

import { h, show, sync } from "./dom.js";
import { plural } from "./format.js";
import { badge, empty, field, href, options, searchBox, stateCounts } from "./parts.js";
import { sinkRow } from "./sink.js";
import { MEASURES } from "./trend.js";

/** The worst first. */
const TROUBLED_STATES = ["failing", "stalled", "needs start", "stopped", "paused"];
const STATES = [...TROUBLED_STATES, "running", "called", "no routes"];
/** So few are seen at a glance, and need no filter. */
const FEW = 6;

const isInTrouble = (sink) => TROUBLED_STATES.includes(sink.state) || sink.parked > 0 || sink.dead > 0;

/** No figure has a say in it, so that a row moves only when its trouble begins or ends. */
function worstFirst(one, other) {
  const byTrouble = isInTrouble(other) - isInTrouble(one);
  const byState = STATES.indexOf(one.state) - STATES.indexOf(other.state);
  return byTrouble || byState || one.name.localeCompare(other.name, "en", { numeric: true });
}

export function sinkList({ parameters, can }) {
  const filter = sinkFilter(parameters, applyFilter);
  const [headline, list, note] = [h("div"), h("ol"), h("div", { role: "status" })];
  // Each row names its figures for a screen reader.
  const columns = h("div.sink-columns", { "aria-hidden": "true" }, MEASURES.map(({ title }) => h("small", title)));
  const node = h("section.card.sinks", h("div.caption", headline, filter.node), columns, list, note);
  const rows = new WeakMap();
  let sinks = [];

  function newRow(sink) {
    const row = sinkRow(sink.name, can("operate"));
    rows.set(row.node, row);
    return row.node;
  }

  /** Rows are hidden and not removed, so that an open one is still open when it comes back. */
  function applyFilter() {
    for (const [index, sink] of sinks.entries()) list.children[index].hidden = !filter.matches(sink);
    const why = sinks.length ? "No sink matches this filter" : "The config has no sinks";
    show(note, !sinks.some(filter.matches) && why, empty);
  }

  function update(status, hour) {
    sinks = status.sinks.toSorted(worstFirst);
    show(headline, [sinks.length, stateCounts(sinks)], ([total, states]) => {
      return h("div.headline", h("h2", plural(total, "sink")), states.map(badge));
    });
    sync(list, sinks, (sink) => sink.name, newRow);
    for (const [index, sink] of sinks.entries()) rows.get(list.children[index]).update(sink, hour);
    if (sinks.length > FEW) filter.node.hidden = false;
    applyFilter();
  }
  return { node, update };
}

/** It takes effect at each key, and keeps the URL in step without opening the page anew. */
function sinkFilter(parameters, onChange) {
  const choices = [["", "Every state"], ["trouble", "In trouble"], ...STATES.map((state) => [state, state])];
  const name = searchBox("name", parameters.get("name"));
  const state = h("select", options(choices, parameters.get("state")));

  function changed() {
    history.replaceState(history.state, "", href("overview", { name: name.value, state: state.value }));
    onChange();
  }
  name.addEventListener("input", changed);
  state.addEventListener("change", changed);

  function matches(sink) {
    if (!sink.name.toLowerCase().includes(name.value.trim().toLowerCase())) return false;
    if (state.value === "trouble") return isInTrouble(sink);
    return !state.value || sink.state === state.value;
  }
  const hidden = !name.value && !state.value;
  return { node: h("div.sink-filter", { role: "search", hidden }, field("Name contains", name), field("State", state)), matches };
}
