// The current photo, large, with its caption.

import { changed, doubtsOf, isChecked, isRated, onChange, photos, problemOf, store, textOf } from "./album.js";
import { askAgain } from "./api.js";
import { byId, copy, counted, element, marked, onSingleClick, say, setText } from "./dom.js";
import { accept, finish, inTurn, keepMine, type } from "./edits.js";
import { isDoubtful, percent } from "./grid.js";
import { withTriggerOf } from "./tags.js";
import { move, view } from "./view.js";

const caption = byId("caption");
let shown = null;
let shownText = null; // While it is what the photo has, the text area is left as the user typed it.
let suggesting = new AbortController();

function noteOf(photo) {
  if (isChecked(photo)) return "Checked";
  if (photo.state === "waiting") return store.isDrafting() ? "Waiting for a draft" : "No caption yet";
  if (!isRated(photo)) return photo.state === "failed" ? "" : "Not checked yet";
  const doubts = doubtsOf(photo).filter((doubt) => textOf(photo).includes(doubt));
  const doubt = doubts.length ? `Check: ${doubts.join("; ")}. ` : isDoubtful(photo) ? "Check this one. " : "";
  return `${doubt}Confidence ${percent(photo)}`;
}

// The thumbnail is at hand, and stands in until the large picture has come.
function showPicture(photo) {
  const [picture, large] = [byId("picture"), store.picture(photo, true)];
  if (picture.source === large) return;
  picture.source = large;
  byId("no-picture").hidden = true;
  picture.removeAttribute("src"); // Or the last photo would stand above this caption.
  if (!large) return;
  picture.src = store.picture(photo);
  setTimeout(() => {
    if (picture.source !== large) return;
    element("img", { src: large, onload: () => picture.source === large && (picture.src = large) });
    const next = view.shown[view.shown.indexOf(photo) + 1];
    if (next && store.picture(next, true)) element("img", { src: store.picture(next, true) });
  }, 80);
}

function showProblem(photo) {
  const { error, conflict } = photo.unsaved ?? {};
  byId("problem").hidden = !problemOf(photo);
  byId("discard").hidden = !error;
  setText(byId("cause"), conflict ? `${error} It now says: “${photo.caption}”` : error ? `Not saved. ${error}` : photo.error);
  setText(byId("retry"), conflict ? "Keep mine" : "Retry");
  setText(byId("discard"), conflict ? "Take theirs" : "Discard my edit");
}

function draw() {
  const photo = view.current;
  byId("editor").hidden = !photo;
  if (!photo) byId("photos").classList.remove("editing");
  const isOther = photo !== shown;
  if (isOther) closeSuggestions();
  if (!(shown = photo)) return;
  const text = textOf(photo);
  // A save trims the text, but the space just typed must stay.
  if (isOther || (text !== shownText && text.trim() !== caption.value.trim())) caption.value = text;
  shownText = text;
  caption.ariaLabel = `Caption of ${photo.name}`;
  byId("marks").replaceChildren(...marked(caption.value, doubtsOf(photo)));
  setText(byId("name"), photo.name);
  setText(byId("note"), noteOf(photo));
  const saved = photo.unsaved ? (photo.unsaved.error ? "Not saved" : "Saving…") : text && store.savedAs(photo);
  setText(byId("saved"), [counted([...text].length, "character"), saved].filter(Boolean).join(" · "));
  for (const id of ["accept", "copy", "look"]) byId(id).ariaDisabled = !text.trim();
  // The focus stays where it is, so a screen reader would not tell of the new photo.
  if (isOther && byId("editor").contains(document.activeElement)) setText(byId("spoken"), `${photo.name}. ${text} ${noteOf(photo)}`);
  showPicture(photo);
  showProblem(photo);
}

export function open(takesFocus = true) {
  if (!view.current) return;
  byId("photos").classList.add("editing");
  (takesFocus ? caption : byId("name")).focus();
}

export function close() {
  byId("photos").classList.remove("editing");
  byId("cards").focus();
}

export function acceptAndGoOn() {
  const photo = view.current;
  if (!textOf(photo).trim() && !photo.unsaved) return say("There is no caption to accept yet.");
  accept(photo);
  const isLast = !move(1);
  say(`Accepted ${photo.name}.${isLast ? " That was the last one." : ""}`);
}

function closeSuggestions() {
  suggesting.abort();
  byId("suggestions").hidden = true;
}

export async function rewrite() {
  const [photo, box] = [view.current, byId("suggestions")];
  closeSuggestions();
  const { signal } = (suggesting = new AbortController());
  const asked = { from: document.activeElement, text: textOf(photo) };
  box.replaceChildren(element("p", { className: "small" }, "Writing other captions…"));
  box.hidden = false;
  byId("photos").classList.add("editing");
  say("Writing other captions…");
  askAgain();
  try {
    const texts = (await store.suggest(photo, signal)).map((text) => withTriggerOf(textOf(photo), text));
    const use = (text) => () => {
      finish(photo);
      type(photo, text);
      closeSuggestions();
      open();
    };
    box.replaceChildren(...texts.map((text) => element("button", { dir: "auto", onclick: use(text) }, text)));
    say(`${counted(texts.length, "caption")} to choose from.`);
    if ([asked.from, document.body].includes(document.activeElement) && asked.text === textOf(photo)) box.firstChild.focus();
  } catch (error) {
    if (signal.aborted) return;
    box.hidden = true;
    say(error.message, true);
  }
}

export function remove(chosen) {
  if (!store.remove || !chosen.length) return;
  chosen.forEach(finish);
  inTurn(() => store.remove(chosen)).then(() => {
    say(`Removed ${chosen.length === 1 ? chosen[0].name : counted(chosen.length, "photo")}.`);
    if (!photos.size) byId("undo").focus();
  });
}

export const copyCaption = () => textOf(view.current).trim() && copy(textOf(view.current));

onChange(draw);
caption.oninput = () => type(shown, caption.value);
// Another window taking the focus is no reason to save an empty caption.
caption.onblur = () => document.activeElement !== caption && shown && finish(shown);
byId("picture").onerror = ({ target }) => {
  target.removeAttribute("src");
  byId("no-picture").hidden = false;
};
byId("picture").onload = () => (byId("no-picture").hidden = true);
byId("back").onclick = close;
byId("previous").onclick = () => move(-1);
byId("next").onclick = () => move(1);
byId("copy").onclick = copyCaption;
onSingleClick(byId("accept"), acceptAndGoOn);
onSingleClick(byId("rewrite"), rewrite);
onSingleClick(byId("remove"), () => remove([view.current]));
byId("retry").onclick = () => {
  if (shown.unsaved?.error) keepMine(shown);
  else store.retry([shown]).catch((error) => say(error.message, true));
  open(false);
};
byId("discard").onclick = () => {
  shown.unsaved = null;
  say("");
  changed();
  open();
};
byId("suggestions").onkeydown = (event) => {
  const sibling = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
  if (sibling) event.preventDefault();
  event.target[sibling]?.focus();
  if (event.key === "Escape") closeSuggestions();
};
