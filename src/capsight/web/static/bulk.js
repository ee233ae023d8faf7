// Changes to many captions at once. Each shows what it will do before it does it.

import { asWords, byId, counted, element, literal } from "./dom.js";
import { changeAll } from "./edits.js";
import { TAG_ACTIONS, commonTags, tagsIn } from "./tags.js";
import { targets, targetsInWords } from "./view.js";

const EXAMPLES = 3;

// `plan` gives the change to a caption and its label, as the dialog's fields now stand.
function bulkDialog(id, plan) {
  const dialog = byId(id);
  const [form, count, examples, submit] = ["form", ".count", ".examples", ".primary"].map((part) => dialog.querySelector(part));
  const candidates = () => targets().filter((photo) => photo.caption && !photo.unsaved?.error);
  let isSaving = false;

  function preview() {
    if (isSaving) return;
    const { change } = plan();
    const changing = candidates().filter((photo) => change(photo.caption) !== photo.caption);
    const rest = targets().length - candidates().length;
    const aside = rest ? ` ${counted(rest, "photo")} without a stored caption will stay as they are.` : "";
    count.textContent = `This changes ${changing.length.toLocaleString("en")} of the ${targetsInWords()}.${aside}`;
    const example = (photo) => element("li", {}, element("b", {}, photo.name), " ", change(photo.caption).slice(0, 240));
    examples.replaceChildren(...changing.slice(0, EXAMPLES).map(example));
    submit.ariaDisabled = String(!changing.length);
  }

  form.oninput = preview;
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (submit.ariaDisabled === "true") return;
    const { change, label } = plan();
    const changing = candidates().filter((photo) => change(photo.caption) !== photo.caption);
    submit.ariaDisabled = String((isSaving = true));
    await changeAll(changing, change, `${label} in ${counted(changing.length, "caption")}`, (progress) => {
      if (!dialog.open) throw new Error("It was stopped.");
      count.textContent = `${progress} Close stops it.`;
    });
    isSaving = false;
    dialog.close();
  };
  return () => {
    dialog.showModal();
    dialog.querySelector("input").select();
    preview();
  };
}

export const openReplace = bulkDialog("replace-dialog", () => {
  const [find, replacement] = [byId("find").value, byId("replacement").value];
  const words = byId("whole-words").checked ? asWords(literal(find)) : literal(find);
  // A word that is taken out takes one of its two spaces along.
  const source = replacement || !byId("whole-words").checked ? words : `(?<= )${words} | ${words}(?=[.,]|$)|${words}`;
  const pattern = new RegExp(source, byId("match-case").checked ? "gu" : "giu");
  const change = (caption) => (find ? caption.replace(pattern, () => replacement).trim() : caption);
  return { change, label: `the change of “${find}” to “${replacement}”` };
});

const showTags = bulkDialog("tags-dialog", () => {
  const [tags, action] = [tagsIn(byId("tag").value), byId("tag-action").value];
  const inOrder = action === "first" ? tags.toReversed() : tags;
  const change = (caption) => inOrder.reduce((text, tag) => TAG_ACTIONS[action](text, tag), caption);
  return { change, label: `the ${action === "remove" ? "removal" : "addition"} of “${tags.join(", ")}”` };
});

export function openTags() {
  const option = ([value, count]) => element("option", { value, label: `${value} (${count})` });
  byId("known-tags").replaceChildren(...commonTags(targets()).slice(0, 200).map(option));
  showTags();
}

byId("open-replace").onclick = openReplace;
byId("open-tags").onclick = openTags;
