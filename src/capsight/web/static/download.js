// Captions out of the page: as a data set, as a table, or as text.

import { isRated, photos, store, textOf } from "./album.js";
import { settings } from "./api.js";
import { byId, copy, counted, element, say } from "./dom.js";
import { suffixOf } from "./images.js";
import { tar } from "./tar.js";
import { targets } from "./view.js";

const MOST_NAMED = 5;
const REASONS = { waiting: "Not captioned yet", failed: "Failed" };
const dialog = byId("download-dialog");
let included = []; // As the dialog says, whatever has finished since.
let leftOut = 0;

const oneLine = (photo) => textOf(photo).replace(/\s+/g, " ").trim();
const stemOf = (name) => name.slice(0, name.lastIndexOf("."));

export function openDownload() {
  const chosen = new Set(targets());
  included = [...chosen].filter(oneLine);
  leftOut = photos.size - included.length;
  const reasonOf = (photo) => (chosen.has(photo) ? (REASONS[photo.state] ?? "Emptied") : "Not shown or not selected");
  const others = Map.groupBy([...photos.values()].filter((photo) => !chosen.has(photo) || !oneLine(photo)), reasonOf);
  byId("included").textContent = `${counted(included.length, "photo")} with a caption.${leftOut ? ` ${leftOut} will be left out:` : ""}`;
  byId("left-out").replaceChildren(...[...others].map(([reason, some]) => {
    const more = some.length > MOST_NAMED ? ` and ${some.length - MOST_NAMED} more` : "";
    return element("li", {}, element("b", {}, `${reason}: `), some.slice(0, MOST_NAMED).map((photo) => photo.name).join(", "), more);
  }));
  for (const id of ["download", "download-csv", "copy-all"]) byId(id).disabled = !included.length;
  dialog.showModal();
}

function save(blob, download) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 600_000);
  dialog.close();
  say(`${download} has ${counted(included.length, "caption")}.${leftOut ? ` Left out ${counted(leftOut, "photo")}.` : ""}`);
}

// The photo's own name, changed only where it would be hidden, unread or taken.
async function freeName(photo, taken) {
  let name = photo.name.replaceAll("\\", "_").replace(/(^|\/)\./g, "$1_.");
  if (!settings.suffixes.includes(name.slice(name.lastIndexOf(".")).toLowerCase())) name += await suffixOf(store.file(photo));
  const [stem, suffix] = [stemOf(name), name.slice(name.lastIndexOf("."))];
  for (let number = 2; taken.has(name.toLowerCase()); number += 1) name = `${stem} (${number})${suffix}`;
  taken.add(name.toLowerCase());
  return name;
}

// Each photo beside a text file of its name. Where a.jpg and a.png meet, that is a.jpg.txt.
async function dataSet() {
  const [taken, names] = [new Set(), []];
  for (const photo of included) names.push(await freeName(photo, taken));
  const byStem = Map.groupBy([...taken], stemOf);
  const entries = included.flatMap((photo, place) => {
    const [name, stem] = [names[place], stemOf(names[place].toLowerCase())];
    const isShared = byStem.get(stem).length > 1 || taken.has(stem);
    return [[name, store.file(photo)], [`${isShared ? name : stemOf(name)}.txt`, new Blob([`${oneLine(photo)}\n`])]];
  });
  save(tar(entries), "captions.tar");
}

// A leading apostrophe keeps a spreadsheet from running a cell as a formula.
const cell = (text) => `"${text.replace(/^(?='*\s*[=+\-@\t\r])/, "'").replaceAll('"', '""')}"`;

function table() {
  const rows = included.map((photo) => [cell(photo.name), cell(textOf(photo).trim()), isRated(photo) ? photo.confidence : ""].join());
  save(new Blob(["\ufeffpath,caption,confidence\n", rows.join("\n"), "\n"], { type: "text/csv" }), "captions.csv");
}

byId("open-download").onclick = openDownload;
byId("download").onclick = () => dataSet().catch((error) => say(`The download failed: ${error.message}`, true));
byId("download-csv").onclick = table;
byId("copy-all").onclick = () => {
  dialog.close();
  copy(included.map((photo) => `${photo.name}\t${oneLine(photo)}\n`).join(""));
};
