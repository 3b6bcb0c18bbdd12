// Calls to the worker.

import { token } from "./token.js";

/** These answer 503 only when the store fails them. */
const FROM_THE_STORE = /^api\/(audit|approvals)/;

/** A number that JavaScript would round or respell. */
export class Digits {
  constructor(source) {
    this.source = source;
  }
  toString() {
    return this.source;
  }
  toJSON() {
    return JSON.rawJSON(this.source);
  }
}

/** Like `JSON.parse`, but each number keeps its digits. */
export function parse(text) {
  const keep = (_, value, { source }) => (typeof value === "number" && `${value}` !== source ? new Digits(source) : value);
  return JSON.parse(text, keep);
}

/** A query string. Lists repeat their name, and empty values are left out. */
export function query(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value].flat().map((item) => [name, item ?? ""]));
  const text = new URLSearchParams(pairs.filter(([, value]) => value !== "")).toString();
  return text && `?${text}`;
}

function noAnswer() {
  throw new Error("The worker does not answer.");
}

/** A failure has a `message` for people, the answer's `status`, and maybe a `detail` for whoever mends it. */
export async function call(method, path, body, { bearer = token.get(), signal } = {}) {
  const headers = new Headers({ authorization: `Bearer ${bearer}` });
  if (body) headers.set("content-type", "application/json");
  const response = await fetch(path, { method, headers, body: JSON.stringify(body), cache: "no-store", signal }).catch(noAnswer);
  const text = await response.text().catch(noAnswer);
  const answer = response.headers.get("content-type")?.includes("json") && text ? parse(text) : null;
  if (response.ok) return answer;
  const { status } = response;
  if (status === 401 && bearer === token.get()) dispatchEvent(new Event("unauthorized"));
  if (status === 503 && answer?.error && FROM_THE_STORE.test(path)) {
    const message = "The store is not available, so the history and approvals cannot be reached. Try again in a while.";
    throw Object.assign(new Error(message), { status, detail: answer.error });
  }
  throw Object.assign(new Error(answer?.error ?? `The answer was HTTP ${status}.`), { status });
}

export const get = (path, values = {}, signal) => call("GET", path + query(values), undefined, { signal });
