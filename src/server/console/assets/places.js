// Keeps pages that were left, so that Back and Forward return to them as they were.

const MOST_KEPT = 10;

/** By entry of the browser's history. */
const kept = new Map();
let current;

history.scrollRestoration = "manual";

/** Call it when the URL has changed, before the page does. It gives what was kept for the new entry, if anything. */
export function leavePlace() {
  if (!history.state) history.replaceState({ entry: Math.random() }, "");
  if (current) kept.set(current.entry, { root: current.root, scroll: scrollY, focused: document.activeElement });
  const { entry } = history.state;
  // To open the page that is open is to ask for it afresh.
  const place = entry === current?.entry ? undefined : kept.get(entry);
  kept.delete(entry);
  if (kept.size > MOST_KEPT) kept.delete(kept.keys().next().value);
  current = undefined;
  return place;
}

/** Has the page that is now shown kept when it is left. */
export function keepPlace(root) {
  current = { entry: history.state.entry, root };
}

export function forgetPlaces() {
  kept.clear();
  current = undefined;
}
