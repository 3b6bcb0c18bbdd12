// The deployment's workers: a line of counts that opens to a table.

import { h, show, sync } from "./dom.js";
import { plural } from "./format.js";
import { ago, badge, stateCounts } from "./parts.js";

const COLUMNS = ["Worker", "State", "Version", "Config", "Partitions", "Started"];

export const liveWorkers = (workers) => workers.filter((worker) => worker.state !== "silent");

export function workerList() {
  const [summary, rows] = [h("summary"), h("tbody")];
  const table = h("table", h("thead", h("tr", COLUMNS.map((name) => h("th", name)))), rows);
  const node = h("details.card.row.workers", summary, h("div.body", { tabindex: 0 }, table));

  function update({ workers, generation }) {
    const marked = workers.map((worker) => ({ ...worker, isOutdated: worker.generation !== generation }));
    const outdated = marked.filter((worker) => worker.isOutdated).length;
    show(summary, [workers.length, stateCounts(workers), outdated], headline);
    sync(rows, marked, JSON.stringify, row);
  }
  return { node, update };
}

function headline([total, states, outdated]) {
  const warning = outdated > 0 && h("span.badge", { "data-tone": "warn" }, `${outdated} on an older config`);
  return h("div.headline", h("h2", plural(total, "worker")), states.map(badge), warning);
}

function row({ worker, state, version, generation, isOutdated, partitions, started }) {
  const config = [h("code", generation), isOutdated && " (older)"];
  const cells = [worker, badge(state), version, config, partitions, ago(started)];
  return h("tr", cells.map((cell) => h("td", cell)));
}
