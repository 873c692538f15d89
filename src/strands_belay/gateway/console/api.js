// Calls the gateway. URLs are relative, so the console works under any prefix.

const TOKEN = `belay-token:${location.pathname}`;
let signingIn = null;

export const runPath = (id) => `runs/${encodeURIComponent(id)}`;

export const conversationPath = (name) => `conversations/${encodeURIComponent(name)}`;

export const sleep = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));

export async function untilVisible() {
  while (document.hidden) {
    await new Promise((done) =>
      document.addEventListener("visibilitychange", done, { once: true }),
    );
  }
}

/** Leaves out the fields that are empty. */
export const query = (fields) =>
  new URLSearchParams(Object.entries(fields).filter(([, value]) => value));

export async function get(path, signal) {
  return (await request(path, { signal })).json();
}

/** The gateway acts once for each `key`, however often the request is sent. */
export async function post(path, body = {}, key = undefined) {
  const headers = { "Content-Type": "application/json", ...(key && { "Idempotency-Key": key }) };
  const response = await request(path, { method: "POST", headers, body: JSON.stringify(body) });
  return response.status === 204 ? null : response.json();
}

/** Gives a listing's rows a page at a time. A page can be empty while more follow. */
export async function* pages(path, name, fields, signal) {
  let token = "";
  do {
    const page = await get(`${path}?${query({ ...fields, page_token: token })}`, signal);
    token = page.next_page_token;
    yield { rows: page[name], hasMore: Boolean(token) };
  } while (token);
}

/** Reads pages until it has `count` rows, and tells `onSome` of what it has after each. */
export async function rowsOf(path, name, fields, { count = Infinity, signal, onSome } = {}) {
  const found = { rows: [], hasMore: false };
  for await (const page of pages(
    path,
    name,
    { page_size: Math.min(count, 1000), ...fields },
    signal,
  )) {
    Object.assign(found, { rows: [...found.rows, ...page.rows], hasMore: page.hasMore });
    if (found.rows.length >= count) break;
    if (page.hasMore) onSome?.({ ...found, isSearching: true });
  }
  return found;
}

export function save(name, blob) {
  const link = Object.assign(document.createElement("a"), {
    download: name,
    href: URL.createObjectURL(blob),
  });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** Whether the same call may work later. An error with no status never reached the gateway. */
export const isRetryable = (error) =>
  !error.status || error.status >= 500 || [408, 429].includes(error.status);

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
        if (signal.aborted) break;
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
  for (let chunk; !(chunk = await reader.read()).done;) {
    const lines = chunk.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    for (const line of lines) {
      if (line.startsWith("data: ")) yield JSON.parse(line.slice("data: ".length));
    }
  }
}

export async function request(path, options = {}) {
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
