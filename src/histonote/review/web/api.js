// Talking to the server.

import { notify } from "./dom.js";

const STALE = 409;
const EXPLANATIONS = {
  403: "The server has been restarted. Open the new address that it printed.",
  500: "The server met an unexpected fault. Its terminal says where.",
};

export function address(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== "" && value !== undefined);
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

/** A request found no server, or was cut off as the page closed. It is no fault of a script. */
export class NoServer extends Error {}

async function request(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new NoServer("The server does not answer. Is “histonote review” still running?");
  });
  if (response.ok) return response.json();
  const isJson = response.headers.get("content-type") === "application/json";
  const message =
    EXPLANATIONS[response.status] ??
    (isJson ? (await response.json()).detail : await response.text());
  throw Object.assign(new Error(message), { status: response.status });
}

export const get = (path, query) => request(address(`api/${path}`, query));

export const post = (path, query, body) =>
  request(address(`api/${path}`, query), {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify(body),
  });

let saving = Promise.resolve();
let unsaved = 0;
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());

/** Resolves once every edit so far has been stored or has failed. */
export const saved = () => saving;

/**
 * Returns a function that stores edits of `name` in the order of the keys, however quickly those
 * come. When one fails, those that were typed behind it are dropped, as they relied on it.
 */
export function editsOf(name, reload) {
  let failures = 0;
  return (store) => {
    const failuresBefore = failures;
    unsaved += 1;
    saving = saving.then(async () => {
      try {
        if (failures === failuresBefore) await store();
      } catch (error) {
        const stale = error.status === STALE;
        if (stale) await reload().catch(() => {});
        const advice = stale
          ? " in another tab. Look at it again, and repeat your change if it still holds."
          : "";
        notify(`Not saved (${name}): ${error.message}${advice}`, { failure: true });
        failures += 1;
      } finally {
        unsaved -= 1;
      }
    });
  };
}

/** Wraps a request so that an answer which a later one has overtaken never arrives. */
export function latestOnly(ask) {
  let calls = 0;
  return (...values) => {
    const call = ++calls;
    return new Promise((resolve, reject) =>
      ask(...values).then(
        (answer) => call === calls && resolve(answer),
        (error) => call === calls && reject(error),
      ),
    );
  };
}
