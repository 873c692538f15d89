// What this tab keeps for whoever is signed in. None of it outlasts their sign-in.

const PREFIX = `belay:${location.pathname}:`;
let hasEnded = false;

export const recall = (name) => JSON.parse(sessionStorage.getItem(PREFIX + name));

export function remember(name, value) {
  if (hasEnded) return;
  try {
    sessionStorage.setItem(PREFIX + name, JSON.stringify(value));
  } catch {
    // A draft that is too large to store is still on the page.
  }
}

/** The page loads afresh, so nothing stays in its memory and no request is sent again. */
export function signOut(reason = null) {
  if (hasEnded) return;
  for (const key of Object.keys(sessionStorage)) {
    if (key.startsWith(PREFIX)) sessionStorage.removeItem(key);
  }
  remember("refusal", reason);
  hasEnded = true;
  document.body.hidden = true;
  history.replaceState(null, "", "#/runs");
  location.reload();
}

/** A cookie can change hands with no request being refused. */
export function noticeCaller({ name, owner }) {
  const caller = JSON.stringify([name, owner]);
  if ((recall("caller") ?? caller) !== caller) signOut();
  remember("caller", caller);
}
