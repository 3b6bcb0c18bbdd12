// Each sink's deliveries and failed attempts a second, from the rise of its counts between polls.

import { liveWorkers } from "./workers.js";

/** A rate is the mean over this long. */
const WINDOW_MS = 10_000;
/** Counts come in heartbeats a second apart, so a shorter time would give a wild figure. */
const SHORTEST_MS = 3000;

export class Rates {
  /** The oldest first. */
  #samples = [];

  add({ time, workers, sinks }) {
    const now = Date.parse(time);
    const crew = liveWorkers(workers).map(({ worker, started }) => `${worker} ${started}`).join();
    const counts = new Map(sinks.map((sink) => [sink.name, sink.counts]));
    this.#samples = this.#samples.filter((sample) => sample.time < now && now - sample.time <= WINDOW_MS);
    this.#samples.push({ time: now, crew, counts });
  }

  /** `rate` and `failures` are both null until enough is known. */
  of(sink) {
    const sum = { ms: 0, done: 0, failed: 0 };
    for (const [index, after] of this.#samples.slice(1).entries()) {
      const rise = riseOf(sink, this.#samples[index], after);
      if (!rise) continue;
      sum.ms += rise.ms;
      sum.done += rise.done;
      sum.failed += rise.failed;
    }
    if (sum.ms < SHORTEST_MS) return { rate: null, failures: null };
    const seconds = sum.ms / 1000;
    return { rate: sum.done / seconds, failures: sum.failed / seconds };
  }
}

const failed = (counts) => counts.unavailable + counts.retry + counts.reject;

/** Null if the two samples cannot be compared. */
function riseOf(sink, before, after) {
  // Counts are sums over the live workers, so they jump by all that a worker has ever done when it goes or returns.
  if (!after.crew || before.crew !== after.crew) return null;
  const [from, to] = [before.counts.get(sink), after.counts.get(sink)];
  if (!from || !to) return null;
  const rise = { ms: after.time - before.time, done: to.done - from.done, failed: failed(to) - failed(from) };
  // A reload can take a route's counts away.
  return rise.done < 0 || rise.failed < 0 ? null : rise;
}
