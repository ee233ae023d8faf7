// The photos tab: a card for each photo, whose caption can be edited.

import { byId, upload } from "./api.js";
import { tar } from "./tar.js";

const DOUBTFUL_BELOW = 0.3;
const AT_ONCE = 4;
const cards = [];
let running = 0;
let unsaved = false;

class Card {
  state = "waiting"; // Then "running", and "done" or "failed".
  confidence = Infinity;

  constructor(file) {
    this.file = file;
    this.element = byId("card").content.firstElementChild.cloneNode(true);
    this.part("img").src = URL.createObjectURL(file);
    this.part(".name").textContent = file.name;
    this.part("textarea").ariaLabel = `Caption of ${file.name}`;
    this.part("textarea").oninput = () => (unsaved = true);
    this.part(".look").onclick = () => this.explain();
    this.part(".remove").onclick = () => this.remove();
  }

  part(selector) {
    return this.element.querySelector(selector);
  }

  get caption() {
    return this.part("textarea").value.replace(/\s+/g, " ").trim();
  }

  async describe() {
    this.state = "running";
    try {
      const { caption, confidence, doubts } = await upload("caption", this.file);
      const doubt = doubts ? `Check: ${doubts.join("; ")}. ` : confidence < DOUBTFUL_BELOW ? "Check this one. " : "";
      this.part("textarea").value = caption;
      this.part("textarea").disabled = this.part(".look").disabled = false;
      this.finish("done", confidence, `${doubt}Confidence ${Math.round(100 * confidence)}%`, Boolean(doubt));
    } catch (error) {
      this.part("textarea").hidden = this.part(".photo").hidden = this.part(".look").hidden = true;
      this.finish("failed", -1, error.message, true);
    }
  }

  finish(state, confidence, note, isDoubtful) {
    Object.assign(this, { state, confidence });
    this.part(".note").textContent = note;
    this.element.classList.toggle("doubtful", isDoubtful);
  }

  async explain() {
    const words = this.part(".words");
    if (words.hasChildNodes()) {
      this.part("canvas").hidden = true;
      return words.replaceChildren();
    }
    words.textContent = "Looking…";
    try {
      const found = await upload("explain", this.file);
      const buttons = found.words.map((word, place) => {
        const button = Object.assign(document.createElement("button"), { textContent: word });
        button.onclick = button.onfocus = button.onpointerenter = () => {
          for (const other of buttons) other.ariaPressed = String(other === button);
          this.shade(found.maps[place]);
        };
        return button;
      });
      words.replaceChildren(...buttons);
      const peaks = found.maps.map((map) => Math.max(...map.flat()));
      buttons[peaks.indexOf(Math.max(...peaks), 1)]?.click();
    } catch (error) {
      words.textContent = error.message;
    }
  }

  shade(map) {
    // The browser smooths the few cells as it scales them up.
    const canvas = Object.assign(this.part("canvas"), { width: map.length, height: map.length, hidden: false });
    const pixels = new ImageData(map.length, map.length);
    map.flat().forEach((light, cell) => (pixels.data[4 * cell + 3] = 215 * (1 - light)));
    canvas.getContext("2d").putImageData(pixels, 0, 0);
  }

  remove() {
    URL.revokeObjectURL(this.part("img").src);
    cards.splice(cards.indexOf(this), 1);
    const next = this.element.nextElementSibling?.querySelector(".remove") ?? byId("files");
    this.element.remove();
    next.focus();
    update();
  }
}

function add(files) {
  for (const file of files) {
    cards.push(new Card(file));
    byId("cards").append(cards.at(-1).element);
  }
  update();
}

function update() {
  for (const card of cards.filter(({ state }) => state === "waiting").slice(0, AT_ONCE - running)) {
    running += 1;
    card.describe().then(() => {
      running -= 1;
      update();
      if (!running) arrange();
    });
  }
  const count = (wanted) => cards.filter(({ state }) => state === wanted).length;
  const failed = count("failed") ? `, ${count("failed")} failed` : "";
  byId("progress").textContent = cards.length ? `${count("done")} of ${cards.length} captioned${failed}` : "";
  byId("download").disabled = !count("done");
}

function arrange() {
  const focused = document.activeElement;
  const order = byId("doubtful-first").checked ? cards.toSorted((a, b) => a.confidence - b.confidence) : cards;
  byId("cards").append(...order.map((card) => card.element));
  focused.focus();
}

// A WebDataset tar: each photo beside a text file of the same name.
function download() {
  const entries = cards
    .filter((card) => card.state === "done" && card.caption)
    .flatMap((card, place) => {
      const stem = String(place + 1).padStart(6, "0");
      const extension = card.file.name.match(/\.[a-z0-9]{3,4}$/i)?.[0] ?? ".jpg";
      return [[stem + extension.toLowerCase(), card.file], [`${stem}.txt`, new Blob([card.caption])]];
    });
  const href = URL.createObjectURL(tar(entries));
  Object.assign(document.createElement("a"), { href, download: "captions.tar" }).click();
  unsaved = false;
}

byId("files").onchange = ({ target }) => {
  add(target.files);
  target.value = "";
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  add(event.dataTransfer.files);
};
document.addEventListener("paste", (event) => add(event.clipboardData.files));
window.onbeforeunload = () => unsaved || undefined;
byId("doubtful-first").onchange = arrange;
byId("download").onclick = download;
