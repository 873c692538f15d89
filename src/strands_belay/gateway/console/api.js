// Calls the gateway. URLs are relative, so the console works under any prefix.

import { sleep, untilVisible } from "./dom.js";

const TOKEN = `belay-token:${location.pathname}`;
let signingIn = null;

export const runPath = (id) => `runs/${encodeURIComponent(id)}`;

export async function get(path) {
  return (await request(path)).json();
}

export async function post(path, body = {}) {
  const headers = { "Content-Type": "application/json" };
  const response = await request(path, { method: "POST", headers, body: JSON.stringify(body) });
  return response.status === 204 ? null : response.json();
}

/** Whether the same call may work later. An error with no status never reached the gateway. */
export const isRetryable = (error) => !error.status || error.status >= 500;

/**
 * Gives `onEvent` each event of a run once, across lost connections, until the run ends.
 * EventSource would do this, but it cannot send the token.
 */
export async function watch(id, { signal, onEvent, onError }) {
  let cursor = "";
  while (!signal.aborted) {
    // A browser has six connections for each host, so tabs out of sight give theirs back.
    await untilVisible();
    const hidden = new AbortController();
    const onHide = () => hidden.abort();
    document.addEventListener("visibilitychange", onHide);
    try {
      const response = await request(`${runPath(id)}/events?after=${cursor}`, {
        signal: AbortSignal.any([signal, hidden.signal]),
      });
      onError("");
      for await (const event of eventsOf(response)) {
        if (event.type === "error") throw new Error(event.message);
        cursor = event.cursor;
        onEvent(event);
        if (event.type === "finished") return;
      }
      throw new Error("The gateway closed the connection.");
    } catch (error) {
      if (signal.aborted || hidden.signal.aborted) continue;
      if (!isRetryable(error)) return onError(error.message);
      onError("Reconnecting. The run is not affected.");
      await sleep(1000);
    } finally {
      document.removeEventListener("visibilitychange", onHide);
    }
  }
}

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const lines = chunk.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    for (const line of lines) {
      if (line.startsWith("data: ")) yield JSON.parse(line.slice("data: ".length));
    }
  }
}

async function request(path, options = {}) {
  const token = sessionStorage.getItem(TOKEN);
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The gateway did not answer.");
  });
  if (response.status === 401 && response.headers.get("WWW-Authenticate")?.startsWith("Bearer")) {
    if (token === sessionStorage.getItem(TOKEN)) await (signingIn ??= signIn(token !== null));
    return request(path, options);
  }
  if (!response.ok) {
    const problem = await response.json().catch(() => ({}));
    const message = problem.message ?? `The gateway answered ${response.status}.`;
    throw Object.assign(new Error(message), { status: response.status });
  }
  return response;
}

function signIn(wasRefused) {
  const dialog = document.getElementById("sign-in");
  const form = dialog.querySelector("form");
  form.reset();
  form.querySelector(".alert").textContent = wasRefused ? "That token was refused." : "";
  // Nothing works without the token, so Escape must not leave a dead page.
  dialog.onclose = () => signingIn && !dialog.open && dialog.showModal();
  dialog.showModal();
  return new Promise((done) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem(TOKEN, form.elements.token.value.trim());
      signingIn = null;
      dialog.close();
      done();
    };
  });
}
