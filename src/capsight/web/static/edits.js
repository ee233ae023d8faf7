// Saves edits, one after another, and takes them back.

import { changed, isChecked, photos, receive, store } from "./album.js";
import { counted, say } from "./dom.js";

const PAUSE = 500; // Milliseconds without typing, after which a caption is saved.
const AT_ONCE = 50;

export const history = { done: [], undone: [] }; // Of actions: a label, undo() and redo().
let queue = Promise.resolve();
let working = 0;
let timer;
let typing = null; // The action that further typing in the same caption joins.

export function inTurn(job) {
  working += 1;
  queue = queue.then(job).catch((error) => say(error.message, true)).finally(() => {
    working -= 1;
    changed();
  });
  return queue;
}

export function remember(action) {
  history.done.push(action);
  history.undone.length = 0;
  changed();
}

// Every item gets a result, even if the server goes away half way.
async function inParts(items, call, report) {
  const results = [];
  try {
    while (results.length < items.length) {
      const part = await call(items.slice(results.length, results.length + AT_ONCE));
      receive(part.map((result) => result.photo).filter(Boolean));
      results.push(...part);
      if (items.length > AT_ONCE) report?.(`${results.length} of ${items.length} done…`);
    }
  } catch (error) {
    while (results.length < items.length) results.push({ error: error.message });
  }
  return results;
}

function tell(label, results) {
  const failed = results.filter((result) => result.error);
  say(failed.length ? `${label}, except for ${counted(failed.length, "photo")}: ${failed[0].error}` : `${label}.`, failed.length > 0);
}

class Saving {
  edits = new Map(); // By id: the latest edit, and the store's steps that led to it.

  constructor(label) {
    this.label = label;
  }

  async save(edits, report) {
    const results = await inParts(edits, store.save, report);
    results.forEach(({ error, steps }, place) => {
      const edit = edits[place];
      const earlier = this.edits.get(edit.id) ?? { version: edit.version, steps: [] };
      if (!error) this.edits.set(edit.id, { ...edit, version: earlier.version, steps: [...earlier.steps, ...steps] });
    });
    return results;
  }

  // What fails for a passing cause stays, so that it can be tried again.
  async undo() {
    const edits = [...this.edits.values()].filter(({ steps }) => steps.length);
    const results = await inParts(edits.map(({ id, steps }) => ({ id, steps })), store.undo, say);
    results.forEach(({ error, conflict }, place) => {
      if (conflict) this.edits.delete(edits[place].id);
      else if (!error) edits[place].steps = [];
    });
    return results;
  }

  redo() {
    return this.save([...this.edits.values()].filter(({ steps }) => !steps.length), say);
  }
}

export function type(photo, text) {
  photo.unsaved = { version: photo.version, ...photo.unsaved, text };
  clearTimeout(timer);
  // An empty caption is most often about to be filled.
  if (text.trim() && !photo.unsaved.conflict) timer = setTimeout(() => flush(photo), PAUSE);
  changed();
}

export function flush(photo) {
  return inTurn(async () => {
    if (!photo.unsaved || photo.unsaved.conflict) return;
    const { text, version } = photo.unsaved;
    const joins = typing === history.done.at(-1) && typing?.edits.has(photo.id);
    const action = joins ? typing : new Saving(`the edit of ${photo.name}`);
    const [result] = await action.save([{ id: photo.id, version, caption: text.toWellFormed(), checked: true }]);
    if (result.error) {
      if (photo.unsaved) Object.assign(photo.unsaved, { error: result.error, conflict: result.conflict });
      return say(`${photo.name} is not saved. ${result.error}`, true);
    }
    if (photo.unsaved?.error) say(`Saved ${photo.name}.`);
    photo.unsaved = !photo.unsaved || photo.unsaved.text === text ? null : { text: photo.unsaved.text, version: result.photo.version };
    if (!joins) remember((typing = action));
  });
}

// The user leaves a caption, so the next edit of it is undone apart.
export function finish(photo) {
  if (photo.unsaved) flush(photo);
  queue = queue.then(() => (typing = null));
}

export function keepMine(photo) {
  if (photo.unsaved.conflict) photo.unsaved = { text: photo.unsaved.text, version: photo.version };
  return flush(photo);
}

export function accept(photo) {
  if (!photo.unsaved && !isChecked(photo)) photo.unsaved = { text: photo.caption, version: photo.version };
  finish(photo);
  changed();
}

// `change` gives each caption's new text. A caption that nobody has read does not become checked.
export function changeAll(chosen, change, label, report) {
  return inTurn(async () => {
    const edits = chosen
      .map((photo) => ({ id: photo.id, version: photo.version, caption: change(photo.caption).toWellFormed(), checked: isChecked(photo) }))
      .filter(({ id, caption }) => caption !== photos.get(id)?.caption);
    const action = new Saving(label);
    const results = await action.save(edits, report);
    if (action.edits.size) remember(action);
    tell(`Saved ${label}`, results);
  });
}

function step(from, to, way, verb) {
  return inTurn(async () => {
    const action = from.at(-1);
    if (!action) return say(`Nothing to ${way}.`);
    const results = await action[way]();
    if (results.every(({ error, conflict }) => !error || conflict)) to.push(from.pop());
    typing = null;
    tell(`${verb} ${action.label}`, results);
    return results.length === 1 && results[0].photo?.id;
  });
}

// Each gives the photo's id, if it was about one photo.
export const undo = () => step(history.done, history.undone, "undo", "Undid");
export const redo = () => step(history.undone, history.done, "redo", "Redid");

const unsaved = () => [...photos.values()].filter((photo) => photo.unsaved);

document.addEventListener("visibilitychange", () => document.hidden && unsaved().forEach(flush));
addEventListener("beforeunload", (event) => {
  if (working || unsaved().length || store?.isAtRisk?.()) event.preventDefault();
  unsaved().forEach(flush);
});
