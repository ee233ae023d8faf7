// The photos on the page, whether they are uploads or lie in folders.
//
// A photo has an id, name, caption and version, a state (waiting, failed, draft, saved or checked),
// and perhaps a confidence, doubts and an error. Text that is not stored yet is in its `unsaved`.

export const photos = new Map();

// Where they are kept: the `store` of uploads.js or of folders.js.
export let store;
export const useStore = (chosen) => (store = chosen);

const listeners = [];
let isDue = false;

export const onChange = (listener) => listeners.push(listener);

// Many changes in a row are shown once.
export function changed() {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    for (const listener of listeners) listener();
  });
}

export function receive(rows) {
  for (const row of rows) {
    const photo = photos.get(row.id);
    if (!photo) photos.set(row.id, { ...row });
    else if (row.revision >= photo.revision) Object.assign(photo, { confidence: undefined, doubts: undefined }, row);
  }
  changed();
}

export const textOf = (photo) => photo.unsaved?.text ?? photo.caption;
export const problemOf = (photo) => photo.unsaved?.error || photo.error;
export const isChecked = (photo) => photo.state === "checked";
export const isRated = (photo) => !isChecked(photo) && typeof photo.confidence === "number";
export const doubtsOf = (photo) => (isChecked(photo) ? [] : (photo.doubts ?? []));
