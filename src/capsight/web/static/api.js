// Calls the server. It asks once for the API key, and waits out a full queue.

import { byId, sleep } from "./dom.js";

const KEY_ITEM = "capsight-key-1"; // The 1 is the format's version.
export const settings = {};

// The cause lies with no one photo.
export class Unreachable extends Error {}

let key = tabStorage()?.getItem(KEY_ITEM) ?? "";
let asking = null; // It stays after Cancel, so that the next photo does not ask again.

// The user has done something that is worth another prompt.
export function askAgain() {
  if (!byId("key-dialog").open) asking = null;
}

function tabStorage() {
  try {
    return sessionStorage;
  } catch {
    return null; // The user has blocked it.
  }
}

async function send(route, options, bearer = key) {
  // A header is bytes, and the server compares them as UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(bearer));
  const headers = { ...options.headers, ...(bearer && { Authorization: `Bearer ${bytes}` }) };
  try {
    return await fetch(route, { method: "POST", ...options, headers });
  } catch (error) {
    if (options.signal?.aborted) throw error;
    const command = settings.mode === "folders" ? "review" : "serve";
    throw new Unreachable(`The server does not answer. Start “capsight ${command}” again, then retry.`);
  }
}

// All who wait share one dialog, which stays open until the key is right.
function askForKey() {
  asking ??= new Promise((done, fail) => {
    const dialog = byId("key-dialog");
    byId("key").value = byId("key-error").textContent = "";
    byId("key-form").onsubmit = async (event) => {
      event.preventDefault();
      const typed = byId("key").value.trim();
      const answer = await send("page/key", {}, typed).catch((error) => error);
      if (answer.ok || answer.status === 503) {
        tabStorage()?.setItem(KEY_ITEM, (key = typed));
        asking = null;
        done();
        return dialog.close();
      }
      byId("key-error").textContent = answer.message ?? "That is not this server's key.";
      byId("key").select();
    };
    dialog.onclose = () => fail(new Unreachable("This server needs its API key. Retry to enter it."));
    dialog.showModal();
  });
  return asking;
}

async function post(route, options) {
  // A refusal that comes during a large upload reaches a browser as a broken connection.
  if (settings.needsKey && !key) await askForKey();
  for (;;) {
    const used = key;
    const response = await send(route, options);
    if (response.ok) return response;
    if (response.status === 401) {
      if (used === key) await askForKey();
    } else if (response.status === 503 && response.headers.has("Retry-After")) {
      await sleep(1000 * (Number(response.headers.get("Retry-After")) || 2));
    } else {
      const refusal = await response.json().catch(() => null);
      throw new Error(refusal?.error?.message ?? `The server answered ${response.status}.`);
    }
  }
}

export async function upload(route, file, fields = {}, signal = undefined) {
  if (file.size > settings.mostBytes) {
    throw new Error(`The file is over this server's ${settings.mostBytes / 1e6} MB (--max-upload).`);
  }
  const body = new FormData();
  body.append("file", file);
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  return post(route, { body, signal });
}

export function postJson(route, value = {}, options = {}) {
  return post(route, { body: JSON.stringify(value), headers: { "Content-Type": "application/json" }, ...options });
}

export const json = async (response) => (await response).json();

export async function loadSettings() {
  Object.assign(settings, await json(send("page/settings", { method: "GET" })));
}
