// The store of `capsight review`: folders on the server's disk.

import { changed, photos, receive } from "./album.js";
import { json, postJson } from "./api.js";
import { byId, say, sleep } from "./dom.js";
import { inView } from "./grid.js";

const KEPT_ALIVE = 10_000; // Characters. A browser finishes only small requests after its tab closes.
let since = 0;
let drafting = {};

function take(news) {
  if (news.drafting.error && news.drafting.error !== drafting.error) say(`No drafts: ${news.drafting.error}`, true);
  since = news.photos.reduce((latest, row) => Math.max(latest, row.revision), since);
  const isNews = news.photos.length || JSON.stringify(drafting) !== JSON.stringify(news.drafting);
  drafting = news.drafting;
  if (isNews) receive(news.photos);
}

async function poll() {
  for (let complaint = null; ; ) {
    await sleep(document.hidden ? 5000 : 700);
    try {
      take(await json(postJson("review/news", { since, in_view: inView().slice(0, 200) })));
      if (complaint === byId("message").textContent) say("The server is back.");
      complaint = null;
    } catch (error) {
      if (!complaint) say((complaint = error.message), true);
    }
  }
}

async function scan() {
  const news = await json(postJson("review/open"));
  const found = new Set(news.photos.map((row) => row.id));
  for (const photo of photos.values()) if (!found.has(photo.id) && !photo.unsaved) photos.delete(photo.id);
  take(news);
  changed();
}

export const store = {
  async open() {
    byId("search").placeholder = "Search captions and photos";
    await scan();
    poll();
  },
  save: (edits) => json(postJson("review/save", edits, { keepalive: JSON.stringify(edits).length < KEPT_ALIVE })),
  undo: (steps) => json(postJson("review/undo", steps)),
  retry: scan,
  search: (query) => json(postJson("review/search", { query })),
  picture: (photo, large) => `review/photos/${photo.id}?state=${photo.picture}${large ? "&large=true" : ""}`,
  suggest: (photo, signal) => json(postJson(`review/photos/${photo.id}/suggest`, {}, { signal })),
  explain: (photo, caption, signal) => postJson(`review/photos/${photo.id}/explain`, { caption }, { signal }),
  isDrafting: () => drafting.running,
  isLoading: () => drafting.loading,
  isStuck: () => Boolean(drafting.error),
  savedAs: (photo) => (photo.state === "draft" ? "A draft, not on the disk yet" : "Saved"),
};
