// The store of `capsight serve`: photos that the user gave, kept in the browser.

import { changed, photos, receive } from "./album.js";
import { Unreachable, askAgain, json, upload } from "./api.js";
import { counted, say } from "./dom.js";
import { remember } from "./edits.js";
import { fingerprint, previewOf } from "./images.js";
import * as storage from "./storage.js";

const AT_ONCE = 4;
const SUGGESTIONS = 3;
const held = new Map(); // By id: the record, the file and its preview, and a URL for that.
const running = new Set();
const otherTabs = new BroadcastChannel("capsight");

function show(record, blobs = held.get(record.id)?.blobs, isStored = held.get(record.id)?.isStored) {
  if (!blobs) return; // It was removed meanwhile.
  const url = held.get(record.id)?.url ?? (blobs.preview && URL.createObjectURL(blobs.preview));
  held.set(record.id, { record, blobs, url, isStored });
  receive([record]);
}

function hide(id) {
  URL.revokeObjectURL(held.get(id)?.url);
  held.delete(id);
  photos.delete(id);
  changed();
}

// Where the browser is full or keeps nothing, the photo lives in this tab, and the page says so.
async function keep(record, blobs) {
  const isStored = await storage.put(record, blobs).then(() => true, () => false);
  // The stored copy lies on the disk, and frees the memory.
  show(record, (isStored && (await storage.files(record.id))) || blobs, isStored);
  otherTabs.postMessage(record.id);
}

async function update(id, change) {
  const next = (record) => ({ ...record, ...change(record), revision: record.revision + 1 });
  const own = held.get(id);
  if (!own) return null;
  let record = own.isStored && (await storage.update(id, next).catch(() => null));
  const isStored = Boolean(record);
  if (!held.has(id)) return null;
  record ||= next(held.get(id).record);
  show(record, undefined, isStored);
  otherTabs.postMessage(id);
  return record;
}

// `change` gives a record's new caption and state, or nothing if another tab came first.
async function edit(id, change) {
  let step;
  const photo = await update(id, (record) => {
    const values = change(record);
    if (values) step = { caption: record.caption, state: record.state, version: record.version, after: values.version };
    return values;
  });
  return step ? { photo, steps: [step] } : { photo, error: "It was changed in another tab.", conflict: true };
}

// For what the browser cannot decode, such as TIFF, HEIC and RAW.
async function addPreview(id, file) {
  const preview = await (await upload("page/preview", file)).blob();
  if (!held.has(id)) return;
  const { record, blobs, isStored } = held.get(id);
  show(record, { ...blobs, preview });
  if (isStored) await storage.putFiles(id, { ...blobs, preview }).catch(() => null);
}

async function describe(id) {
  const { file, preview } = held.get(id).blobs;
  // What the user has typed meanwhile stays.
  const unlessTyped = (values) => (record) => !["saved", "checked"].includes(record.state) && values;
  try {
    if (!preview) await addPreview(id, file);
    const { caption, confidence, doubts } = await json(upload("caption", file));
    await update(id, unlessTyped({ caption, confidence, doubts, state: "draft", error: "" }));
  } catch (error) {
    await update(id, unlessTyped({ state: "failed", error: error.message, mayPass: error instanceof Unreachable }));
    if (error instanceof Unreachable) say(error.message, true);
  }
}

function work() {
  for (const photo of photos.values()) {
    if (running.size >= AT_ONCE) return;
    if (photo.state !== "waiting" || running.has(photo.id)) continue;
    running.add(photo.id);
    describe(photo.id).finally(() => {
      running.delete(photo.id);
      work();
    });
  }
}

// The bytes are copied, since a browser cannot read a file once it has changed on the disk.
// Gives the photo, and whether it is new.
export async function add(given, name) {
  const bytes = await given.arrayBuffer();
  const id = fingerprint(bytes);
  if (photos.has(id)) return [photos.get(id), false];
  const file = new File([bytes], given.name, { type: given.type });
  const record = { id, name, caption: "", state: "waiting", error: "", version: "", revision: 0, added: performance.timeOrigin + performance.now() };
  await keep(record, { file, preview: await previewOf(file) });
  work();
  return [photos.get(id), true];
}

async function remove(chosen) {
  const ids = chosen.map((photo) => photo.id);
  const label = `the removal of ${ids.length === 1 ? chosen[0].name : counted(ids.length, "photo")}`;
  let removed;
  const action = {
    label,
    async redo() {
      removed = ids.map((id) => held.get(id)).filter(Boolean);
      ids.forEach(hide);
      await storage.remove(ids).catch(() => null);
      ids.forEach((id) => otherTabs.postMessage(id));
      return [];
    },
    async undo() {
      for (const { record, blobs } of removed) if (!held.has(record.id)) await keep(record, blobs);
      work();
      return removed.map(({ record }) => ({ photo: record }));
    },
  };
  remember(action);
  await action.redo();
}

async function load(record) {
  const blobs = await storage.files(record.id);
  if (blobs) show(record, blobs, true);
}

otherTabs.onmessage = async ({ data: id }) => {
  const record = await storage.record(id).catch(() => null);
  if (record) await load(record);
  else if (held.get(id)?.isStored) hide(id);
};

export const store = {
  async open() {
    const records = await storage.open().then(storage.records).catch(() => []);
    records.sort((a, b) => a.added - b.added);
    const blobs = await Promise.all(records.map(({ id }) => storage.files(id)));
    records.forEach((record, place) => show(record, blobs[place], true));
    await store.retry(records.filter(({ mayPass }) => mayPass)); // Leaving the page breaks requests off too.
  },
  save: (edits) =>
    Promise.all(edits.map(({ id, version, caption, checked }) => {
      const values = { caption: caption.trim(), state: checked ? "checked" : "saved", error: "", version: String(Math.random()) };
      return edit(id, (record) => record.version === version && values);
    })),
  async undo(edits) {
    const results = await Promise.all(edits.map(({ id, steps }) => {
      const { caption, state, version } = steps[0];
      return edit(id, (record) => record.version === steps.at(-1).after && { caption, state: state === "failed" ? "waiting" : state, version });
    }));
    work();
    return results;
  },
  async retry(chosen) {
    askAgain();
    await Promise.all(chosen.map(({ id }) => update(id, ({ state }) => state === "failed" && { state: "waiting", error: "" })));
    work();
  },
  remove,
  file: (photo) => held.get(photo.id).blobs.file,
  picture: (photo) => held.get(photo.id)?.url,
  async suggest(photo, signal) {
    const said = await json(upload("caption", store.file(photo), { count: SUGGESTIONS }, signal));
    return [said.caption, ...(said.alternatives ?? [])];
  },
  explain: (photo, caption, signal) => upload("page/explain", store.file(photo), { caption }, signal),
  isDrafting: () => true,
  isAtRisk: () => [...held.values()].some(({ isStored }) => !isStored),
  savedAs: (photo) => (held.get(photo.id)?.isStored ? "Kept in this browser" : "Only in this tab"),
};
