// Pieces that several pages use.

import { query } from "./api.js";
import { fill, h } from "./dom.js";
import { fromNow, moment } from "./format.js";

/** Longer JSON is shown without colour, which would take an element per token. */
const MOST_COLOURED = 50_000;
const JSON_TOKEN = /("(?:[^"\\]|\\.)*":?|-?\d[\d.eE+-]*|true|false|null)/;
const TONES = {
  good: ["running", "working", "done", "delivered", "replayed", "approved", "applied", "recovered"],
  warn: ["pending", "paused", "expired", "understaffed", "escalated", "dropped", "parked", "starting", "standby", "stopping", "cancelling", "cancelled"],
  bad: ["failing", "failed", "stalled", "needs start", "stopped", "silent", "dead", "rejected", "unreadable", "damaged"],
  info: ["arrived"],
};

export const href = (page, values = {}) => `#/${page}${query(values)}`;
export const timelineOf = (event) => href("timeline", { of: event.id, source: event.source });
export const caseLink = (name) => name && h("a", { href: href("timeline", { of: name }) }, name);

/** Opens a page, even if it is the one that is open. */
export function go(target) {
  if (target === location.hash) dispatchEvent(new Event("hashchange"));
  else location.hash = target;
}

/** It goes by the last words, so `approval failed` and `2 failing` have a tone too. */
export function toneOf(words) {
  const isEnding = (ending) => words === ending || words.endsWith(` ${ending}`);
  return Object.keys(TONES).find((tone) => TONES[tone].some(isEnding));
}

export const badge = (words) => h("span.badge", { "data-tone": toneOf(words) }, words);
export const stamp = (time) => h("time.stamp", { datetime: time, title: time }, moment(time));
export const ago = (time) => h("time.ago", { datetime: time, title: moment(time) }, fromNow(time));
export const empty = (title, hint) => h("div.empty", h("strong", title), hint && h("p", hint));
export const field = (label, control) => h("label.field", h("span", label), control);

export function searchBox(name, value, placeholder) {
  return h("input", { id: name, name, value, placeholder, type: "search", autocapitalize: "off", spellcheck: "false" });
}

export function heading(title, hint, ...controls) {
  return h("div.heading", h("div", h("h1", { tabindex: -1 }, title), hint && h("p", hint)), controls);
}

/** How many of the items are in each `state`, such as `2 failing`. */
export function stateCounts(items) {
  const byState = Map.groupBy(items, (item) => item.state);
  return [...byState].map(([state, all]) => `${all.length} ${state}`);
}

export function options(labelled, chosen) {
  return labelled.map(([value, label]) => h("option", { value, selected: value === chosen }, label));
}

/** Names and values, less those with no value. */
export function facts(pairs) {
  const present = pairs.filter(([, value]) => value);
  return h("dl.facts", present.map(([name, value]) => [h("dt", name), h("dd", value)]));
}

export function json(value) {
  const text = JSON.stringify(value, null, 2);
  const kind = (token) => (token.endsWith(":") ? "key" : token.startsWith('"') ? "string" : "literal");
  const colour = (piece, index) => (index % 2 ? h(`span.${kind(piece)}`, piece) : piece);
  return h("pre", text.length > MOST_COLOURED ? text : text.split(JSON_TOKEN).map(colour));
}

/** A row that opens. Its body is built on first use. */
export function fold(selector, summary, body) {
  const node = h(`details${selector}`, h("summary", summary));
  node.addEventListener("toggle", () => node.append(h("div.body", body())), { once: true });
  return node;
}

/** A button that ignores clicks while its work is under way, and reports a failure. */
export function action(selector, label, work) {
  const onclick = async () => {
    if (button.ariaDisabled) return;
    button.ariaDisabled = true;
    await work().catch((error) => toast(error.message, "bad"));
    button.ariaDisabled = null;
    if (!button.isConnected) document.querySelector("h1").focus({ preventScroll: true });
  };
  const button = h(`button${selector}`, { type: "button", onclick }, label);
  return button;
}

let toastTimer;

export function toast(message, tone = "good") {
  const place = document.getElementById("toast");
  fill(place, h("p", { "data-tone": tone }, message));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(place), tone === "good" ? 5000 : 15_000);
}

/** Asks before something that a stray click must not do. */
export function confirmed(question, consequence, verb, look) {
  const buttons = h("div.actions", h("button", "Cancel"), h(`button${look}`, { value: "yes" }, verb));
  const form = h("form", { method: "dialog" }, h("h2", question), h("p", consequence), buttons);
  const dialog = document.body.appendChild(h("dialog.card", { "aria-label": question }, form));
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}
