// Calls the server. It asks for the API key when one is needed, and waits out a full queue.

export const byId = (id) => document.getElementById(id);

let key = "";

function askForKey() {
  const dialog = byId("key-dialog");
  if (!dialog.open) {
    byId("key").value = "";
    dialog.showModal();
  }
  return new Promise((done) => dialog.addEventListener("close", done, { once: true }));
}

async function post(route, body, headers = {}) {
  for (;;) {
    const authorization = key ? { Authorization: `Bearer ${key}` } : {};
    const response = await fetch(route, { method: "POST", body, headers: { ...headers, ...authorization } });
    if (response.ok) return response;
    if (response.status === 503) {
      await new Promise((done) => setTimeout(done, 1000 * (response.headers.get("Retry-After") ?? 2)));
      continue;
    }
    if (response.status === 401) {
      await askForKey();
      if ((key = byId("key").value)) continue;
    }
    const refusal = await response.json().catch(() => null);
    throw new Error(refusal?.error?.message ?? `The server answered ${response.status}.`);
  }
}

export async function upload(route, file) {
  const form = new FormData();
  form.append("file", file);
  return (await post(route, form)).json();
}

export const postJson = (route, value) =>
  post(route, JSON.stringify(value), { "Content-Type": "application/json" });
