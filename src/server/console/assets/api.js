// Calls to the worker. The token lives in this tab's storage and leaves it only as a header.

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value),
  forget: () => sessionStorage.removeItem("token"),
};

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

export async function call(method, path, body) {
  const headers = new Headers({ authorization: `Bearer ${token.get()}` });
  if (body) headers.set("content-type", "application/json");
  const response = await fetch(path, { method, headers, body: JSON.stringify(body), cache: "no-store" }).catch(() => {
    throw new Error("The worker does not answer.");
  });
  const text = await response.text();
  const answer = response.headers.get("content-type")?.includes("json") && text ? parse(text) : null;
  if (response.ok) return answer;
  if (response.status === 401) dispatchEvent(new Event("unauthorized"));
  throw Object.assign(new Error(answer?.error ?? `The answer was HTTP ${response.status}.`), { status: response.status });
}

export const get = (path, values = {}) => call("GET", path + query(values));
