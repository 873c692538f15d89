// Calls the gateway. URLs are relative, so the console works under any prefix.

import { recall, signOut } from "./session.js";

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

/** Whole numbers that a float cannot hold keep their digits, for `JSON.stringify` to write. */
export function parse(text) {
  const exactly = (_, value, { source } = {}) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && source ? JSON.rawJSON(source) : value;
  return JSON.parse(text, /\d{16}/.test(text) ? exactly : undefined);
}

async function read(response) {
  const text = await response.text().catch(unanswered);
  return text ? parse(text) : null;
}

export const get = async (path, signal) => read(await request(path, { signal }));

/** The gateway acts once for each `key`, however often the request is sent. */
export const post = async (path, body = {}, key = undefined) =>
  read(await request(path, { method: "POST", body, key }));

/**
 * Reads a listing's pages until it has `count` rows for which `matches` holds, and tells `onSome`
 * of what it has after each. A page can be empty while more follow.
 */
export async function rowsOf(path, name, fields, options = {}) {
  const { count = Infinity, signal, onSome, matches = () => true } = options;
  const rows = [];
  for (let page_token = ""; ; ) {
    const asked = query({ page_size: Math.min(count, 1000), ...fields, page_token });
    const page = await get(`${path}?${asked}`, signal);
    rows.push(...page[name].filter(matches));
    page_token = page.next_page_token;
    if (!page_token || rows.length >= count) return { rows, hasMore: Boolean(page_token) };
    onSome?.({ rows: [...rows], hasMore: true, isSearching: true });
  }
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

function unanswered() {
  throw new Error("The gateway did not answer.");
}

export async function request(path, { body, key, token = recall("token"), ...options } = {}) {
  const headers = {
    ...(body && { "Content-Type": "application/json" }),
    ...(key && { "Idempotency-Key": key }),
    ...(token && { Authorization: `Bearer ${token}` }),
  };
  const response = await fetch(path, { ...options, headers, body: JSON.stringify(body) }).catch(unanswered);
  if (response.ok) return response;
  const { status } = response;
  const { message = `The gateway answered ${status}.`, code } = await response.json().catch(() => ({}));
  if (status === 401 && (recall("caller") || recall("token"))) signOut(message);
  const wantsToken = response.headers.get("WWW-Authenticate")?.startsWith("Bearer");
  throw Object.assign(new Error(message), { status, code, wantsToken });
}
