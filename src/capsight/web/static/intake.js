// Takes photos and whole folders that are dropped, pasted or chosen.

import { askAgain, settings } from "./api.js";
import { byId, counted, say } from "./dom.js";
import { add } from "./uploads.js";
import { welcome } from "./view.js";

const MOST_AT_ONCE = 5000;
let queue = Promise.resolve();

const isPhotoName = (name) => settings.suffixes.includes(name.slice(name.lastIndexOf(".")).toLowerCase());
const isHidden = (path) => /(^|\/)(\.|@eaDir\/|__MACOSX\/)/.test(path);

// Each found file is a `name`, and `read` to get it. In a folder, only photos' names count.
async function walk(entry, found) {
  const name = entry.fullPath.slice(1);
  if (entry.isFile) return found.push({ name, read: () => new Promise((done, fail) => entry.file(done, fail)) });
  const reader = entry.createReader();
  // The entries come a hundred at a time.
  for (let some; (some = await new Promise((done, fail) => reader.readEntries(done, fail))).length; ) {
    for (const child of some) if (!child.name.startsWith(".")) await walk(child, found);
  }
}

const given = (file) => ({ name: file.webkitRelativePath || file.name, read: () => file });

async function dropped(transfer) {
  // The items are gone once the event has ended.
  const items = [...transfer.items].filter(({ kind }) => kind === "file").map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
  const found = [];
  for (const [entry, file] of items) {
    if (entry?.isDirectory) await walk(entry, found);
    else if (file) found.push(given(file));
  }
  return found;
}

async function addAll(found) {
  const visible = found.filter(({ name }) => !name.includes("/") || !isHidden(name.slice(name.indexOf("/") + 1)));
  const wanted = visible.filter(({ name }) => !name.includes("/") || isPhotoName(name));
  if (wanted.length > MOST_AT_ONCE) return say(`That is over ${counted(MOST_AT_ONCE, "photo")}. Use “capsight review” on the folder.`, true);
  if (wanted.some(({ name }) => name.includes("/"))) wanted.sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
  const [known, unread] = [[], []];
  let added = 0;
  askAgain();
  say("");
  for (const { name, read } of wanted) {
    try {
      const file = await read();
      if (file.size > settings.mostBytes) throw new Error(`It is over this server's ${settings.mostBytes / 1e6} MB (--max-upload).`);
      const [photo, isNew] = await add(file, name);
      if (!added && !known.length) welcome(photo);
      if (isNew) added += 1;
      else known.push(photo.name);
    } catch (error) {
      unread.push(`${name}: ${error.message}`);
    }
  }
  const others = visible.length - wanted.length;
  const notes = [
    known.length && `Already here: ${known.length === 1 ? known[0] : counted(known.length, "photo")}.`,
    others && `Passed over ${counted(others, "other file")}.`,
    unread.length && `Left out ${counted(unread.length, "file")}. ${unread[0]}`,
  ].filter(Boolean);
  if (notes.length || !added) say([`Added ${counted(added, "photo")}.`, ...notes].join(" "), unread.length > 0);
}

export function start(showPhotos) {
  const take = (found) => {
    showPhotos();
    queue = queue.then(async () => addAll(await found)).catch((error) => say(`That cannot be read: ${error.message}`, true));
  };
  for (const input of [byId("files"), byId("folder")]) {
    input.onchange = () => {
      take([...input.files].map(given));
      input.value = "";
    };
  }
  byId("files").accept = ["image/*", ...settings.suffixes].join();
  for (const button of document.querySelectorAll(".choose-files")) button.onclick = () => byId("files").click();
  byId("choose-folder").onclick = () => byId("folder").click();
  document.ondrop = (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    take(dropped(event.dataTransfer));
  };
  document.addEventListener("paste", ({ clipboardData, target }) => {
    // Text from a word processor comes with a picture of itself.
    const isText = target.matches?.("input, textarea") && clipboardData.types.includes("text/plain");
    if (clipboardData.files.length && !isText) take([...clipboardData.files].map(given));
  });
}
