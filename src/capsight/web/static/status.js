// The bar at the bottom: how far the work is, and what can be taken back or tried again.

import { isChecked, onChange, photos, store } from "./album.js";
import { byId, counted, onSingleClick, say, setText } from "./dom.js";
import { flush, history, redo, undo } from "./edits.js";
import { remove } from "./editor.js";
import { choose, isStale, settle, targets, view } from "./view.js";

const QUIET = 400; // Milliseconds. Sorting many photos at each key would slow the typing.
let wasWaiting = false;
let sortCheck = null;

const mayBeRetried = (photo) => photo.unsaved?.error && !photo.unsaved.conflict;

function draw() {
  const all = [...photos.values()];
  const count = (test) => all.reduce((sum, photo) => sum + Boolean(test(photo)), 0);
  const [waiting, failed] = ["waiting", "failed"].map((wanted) => count(({ state }) => state === wanted));
  const parts = [
    [count(isChecked), "checked"],
    [failed, "failed"],
    [count((photo) => photo.unsaved?.error), "not saved"],
    [view.shown.length < all.length && view.shown.length, "shown"],
    [view.selected.size, "selected"],
  ].filter(([number]) => number).map(([number, word]) => `, ${number.toLocaleString("en")} ${word}`);
  const captioned = `${(all.length - waiting - failed).toLocaleString("en")} of ${all.length.toLocaleString("en")} captioned`;
  const warning = store.isAtRisk?.() ? ". This browser cannot keep them all, so download them before you leave" : store.isLoading?.() ? ". Loading the model…" : "";
  setText(byId("progress"), all.length ? captioned + parts.join("") + warning : "");
  byId("retry-all").hidden = !failed && !all.some(mayBeRetried) && !store.isStuck?.();
  byId("undo").hidden = byId("redo").hidden = !history.done.length && !history.undone.length;
  byId("undo").ariaDisabled = String(!history.done.length);
  byId("redo").ariaDisabled = String(!history.undone.length);
  byId("remove-all").textContent = view.selected.size ? "Remove selected" : view.shown.length < all.length ? "Remove shown" : "Remove all";
  sortCheck ??= setTimeout(() => {
    sortCheck = null;
    byId("sort").hidden = !isStale();
  }, QUIET);
  if (wasWaiting && !waiting && all.length) {
    if (!byId("message").textContent) say(`Captioned ${counted(all.length - failed, "photo")}.`);
    settle();
  }
  wasWaiting = waiting > 0;
}

// Goes to the photo that was changed, so that the user sees it happen.
export async function step(way) {
  const photo = photos.get(await { undo, redo }[way]());
  if (view.shown.includes(photo)) choose(photo);
}

onChange(draw);
byId("undo").onclick = () => step("undo");
byId("redo").onclick = () => step("redo");
onSingleClick(byId("remove-all"), () => remove([...targets()]));
byId("retry-all").onclick = () => {
  const all = [...photos.values()];
  say("");
  all.filter(mayBeRetried).forEach(flush);
  store.retry(all.filter(({ state }) => state === "failed")).catch((error) => say(error.message, true));
  byId("cards").focus();
};
