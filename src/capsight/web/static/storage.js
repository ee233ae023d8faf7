// Keeps uploads and their captions in the browser's IndexedDB, so that they outlive the tab.

const VERSION = 1; // Of the stored format.
const CAPTIONS = "captions";
const FILES = "files"; // Apart, so that an edit does not write the photo again.
let database;

const outcome = (request) =>
  new Promise((done, fail) => {
    request.onsuccess = () => done(request.result);
    request.onerror = () => fail(request.error);
  });

export async function open() {
  const request = indexedDB.open("capsight", VERSION);
  request.onupgradeneeded = () => {
    request.result.createObjectStore(CAPTIONS, { keyPath: "id" });
    request.result.createObjectStore(FILES);
  };
  database = await outcome(request);
  database.onversionchange = () => database.close();
}

// Settles once the change is on the disk, or has failed as a whole.
function transaction(names, job) {
  return new Promise((done, fail) => {
    const running = database.transaction(names, "readwrite");
    job(...names.map((name) => running.objectStore(name)));
    running.oncomplete = () => done();
    running.onabort = () => fail(running.error);
  });
}

const reading = (name) => database.transaction(name).objectStore(name);
export const records = () => outcome(reading(CAPTIONS).getAll());
export const record = (id) => outcome(reading(CAPTIONS).get(id));
export const files = (id) => outcome(reading(FILES).get(id));
export const putFiles = (id, blobs) => transaction([FILES], (stored) => stored.put(blobs, id));

export const put = (row, blobs) =>
  transaction([CAPTIONS, FILES], (captions, stored) => {
    captions.put(row);
    stored.put(blobs, row.id);
  });

// Reads and writes in one step, so that two tabs never replace each other's words.
export async function update(id, change) {
  let updated;
  await transaction([CAPTIONS], (captions) => {
    captions.get(id).onsuccess = ({ target }) => target.result && captions.put((updated = change(target.result)));
  });
  return updated;
}

export const remove = (ids) =>
  transaction([CAPTIONS, FILES], (...stores) => stores.forEach((each) => ids.forEach((id) => each.delete(id))));
