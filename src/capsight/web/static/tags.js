// A caption as parts between commas: a trigger word first, and tags after the sentence.

import { photos } from "./album.js";
import { settings } from "./api.js";

const same = (part, tag) => part.trim().toLowerCase() === tag.toLowerCase();
export const tagsIn = (text) => text.split(/[,\n]/).map((part) => part.trim()).filter(Boolean);

// Each line of a sidecar is a caption of its own.
const byLine = (caption, change) => caption.split("\n").map((line) => (line.trim() ? change(line) : line)).join("\n");

function without(line, tag) {
  const parts = line.split(",");
  return parts.some((part) => same(part, tag)) ? parts.filter((part) => !same(part, tag)).join(",").trim() : line;
}

export const TAG_ACTIONS = {
  remove: (caption, tag) => byLine(caption, (line) => without(line, tag)),
  first: (caption, tag) => byLine(caption, (line) => (same(line.split(",")[0], tag) ? line : [tag, without(line, tag)].filter(Boolean).join(", "))),
  last: (caption, tag) => byLine(caption, (line) => (line.split(",").some((part) => same(part, tag)) ? line : `${line.replace(/[,\s]+$/, "")}, ${tag}`)),
};

// Those that several captions have, with their counts, the commonest first.
export function commonTags(chosen) {
  const counts = new Map();
  for (const photo of chosen) for (const tag of new Set(tagsIn(photo.caption))) counts.set(tag, (counts.get(tag) ?? 0) + 1);
  return [...counts].filter(([tag, count]) => count > 1 && tag.length <= 40).sort((a, b) => b[1] - a[1]);
}

// A new caption keeps the trigger word that most captions begin with.
export function withTriggerOf(old, caption) {
  const lead = old.slice(0, old.indexOf(",") + 1);
  const captioned = [...photos.values()].filter((photo) => photo.caption);
  const sharing = captioned.filter((photo) => photo.caption.startsWith(lead)).length;
  const trigger = settings.trigger || (sharing > Math.max(1, captioned.length / 2) && lead.slice(0, -1));
  return trigger ? TAG_ACTIONS.first(caption, trigger) : caption;
}
