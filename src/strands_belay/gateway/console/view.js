// What every page is built from: Preact, hooks for loading and acting, and small shared parts.

import { isRetryable, sleep, untilVisible } from "./api.js";
import { recall, remember } from "./session.js";
import htm from "./vendor/htm.js";
import { useContext, useEffect, useLayoutEffect, useRef, useState } from "./vendor/hooks.js";
import { Component, createContext, h } from "./vendor/preact.js";
import { plain } from "./words.js";

export { useEffect, useLayoutEffect, useRef, useState };
export const html = htm.bind(h);

const TYPING_PAUSE = 250;
const PATIENCE = 10_000;

/** Who is signed in, and whether a worker is taking work. */
export const Surroundings = createContext();
export const useSurroundings = () => useContext(Surroundings);

/** For a filter: Back then leaves the list, and does not undo each letter. */
export function replaceAddress(hash) {
  history.replaceState(null, "", hash);
  dispatchEvent(new HashChangeEvent("hashchange"));
}

/** The value as it was when typing last paused. */
export function useSettled(value) {
  const [settled, settle] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => settle(value), TYPING_PAUSE);
    return () => clearTimeout(timer);
  }, [JSON.stringify(value)]);
  return settled;
}

export const linkToRun = (id) => `#/runs/${encodeURIComponent(id)}`;
export const linkToConversation = (name) => `#/conversations/${encodeURIComponent(name)}`;

export const newKey = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(8)), (it) =>
    it.toString(16).padStart(2, "0"),
  ).join("");

/**
 * Calls `load(signal, show)`, again after a failure that may pass, and again `every` so many
 * milliseconds. An error is shown only until the next success.
 */
export function useLoaded(load, keys, every = 0) {
  const identity = JSON.stringify(keys);
  const [state, setState] = useState({});
  const [round, setRound] = useState(0);
  useEffect(() => {
    const leaving = new AbortController();
    const { signal } = leaving;
    const set = (changes) =>
      signal.aborted ||
      setState((old) => ({ ...(old.identity === identity && old), identity, ...changes }));
    // What is found part of the way is shown only at first, or a list would shrink on each refresh.
    const show = (data) =>
      signal.aborted ||
      setState((old) => (old.identity === identity && old.isWhole ? old : { identity, data }));
    (async () => {
      let [patience, tookBefore] = [PATIENCE, 0];
      while (!signal.aborted) {
        const began = performance.now();
        // One reply that never comes must not hold up the next. A load that is only slow gets longer.
        const limit = every ? [AbortSignal.timeout(patience)] : [];
        try {
          const data = await load(AbortSignal.any([signal, ...limit]), show);
          set({ data, error: null, isWhole: true });
          if (!every) return;
          // A load that is slow twice in a row is repeated less often, to spare Temporal.
          const took = performance.now() - began;
          await sleep(Math.max(every, 5 * Math.min(took, tookBefore)));
          tookBefore = took;
        } catch (error) {
          set({ error });
          if (!isRetryable(error) && !every) return;
          if (limit[0]?.aborted) patience *= 2;
          await sleep(2000);
        }
        await untilVisible();
      }
    })();
    return () => leaving.abort();
  }, [identity, round, every]);
  return { ...(state.identity === identity && state), reload: () => setRound((it) => it + 1) };
}

/** Does one thing at a time, so a second click while the first is under way does nothing. */
export function useAction() {
  const working = useRef(false);
  const [state, setState] = useState({});
  async function act(work) {
    if (working.current) return;
    working.current = true;
    setState({ isBusy: true });
    try {
      await work();
      setState({});
    } catch (error) {
      setState({ error });
    } finally {
      working.current = false;
    }
  }
  return { ...state, act };
}

/** A value that outlasts a reload of this tab. */
export function useKept(name, initial) {
  const [value, setValue] = useState(() => recall(name) ?? initial);
  return [value, (next) => (setValue(next), remember(name, next))];
}

/** Text that is being written, with the key that makes sending it safe to repeat. */
export function useDraft(name, text = "") {
  const [draft, keep] = useKept(name, { text, key: newKey() });
  return {
    ...draft,
    write: (text) => keep({ text, key: newKey() }),
    clear: () => keep({ text: "", key: newKey() }),
  };
}

export function Page({ title, children, beside }) {
  const heading = useRef();
  useEffect(() => void (document.title = `${title} · Belay`), [title]);
  useLayoutEffect(() => {
    scrollTo(0, 0);
    // The link that led here may be gone, and a keyboard must go on from somewhere.
    if (document.activeElement === document.body) heading.current.focus({ preventScroll: true });
  }, []);
  return html`
    <div class="row title"><h1 tabindex="-1" title=${title} ref=${heading}><bdi>${title}</bdi></h1>${beside}</div>
    ${children}
  `;
}

/** It draws its content again only when `version` changes. */
export class Unchanged extends Component {
  shouldComponentUpdate({ version }) {
    return version !== this.props.version;
  }

  render({ draw }) {
    return draw();
  }
}

export const Problem = ({ error }) => html`<p class="alert" role="alert">${error && plain(error.message)}</p>`;

export const Badge = ({ status, ...rest }) =>
  html`<span class="badge ${status}" ...${rest}>${status.replaceAll("_", " ")}</span>`;

export const RunLink = ({ id }) => html`<a class="id" href=${linkToRun(id)}><bdi>${plain(id)}</bdi></a>`;

export const Labels = ({ labels }) =>
  Object.entries(labels ?? {}).map(
    ([name, value]) =>
      html`<a class="tag" href=${`#/runs?${new URLSearchParams({ label: `${name}=${value}` })}`}><bdi>${name}=${value}</bdi></a>`,
  );

/** Unlike a disabled button, one that is busy or `isOff` keeps the keyboard's focus. */
export const Button = ({ action, work, isOff = false, children, ...rest }) =>
  html`<button type="button" aria-disabled=${Boolean(isOff || action.isBusy)} onClick=${() => isOff || action.act(work)} ...${rest}>${children}</button>`;

export function Data({ value }) {
  const text = typeof value === "string" ? value : JSON.stringify(value, null, 2);
  // These characters reorder what is around them, so a call could seem to ask for something else.
  const shown = text?.replace(
    /[\u202a-\u202e\u2066-\u2069]/g,
    (it) => `\\u${it.charCodeAt(0).toString(16)}`,
  );
  return html`<pre>${shown}</pre>`;
}

/** Its content is drawn, and so loaded, only while it is open. */
export function Details({ summary, content, open = false, ...rest }) {
  const [chosen, choose] = useState(null);
  const isOpen = chosen ?? open;
  const toggled = (event) => event.target.open !== isOpen && choose(event.target.open);
  return html`
    <details open=${isOpen} onToggle=${toggled} ...${rest}>
      <summary>${summary}</summary>
      ${isOpen && html`<div class="inside">${content()}</div>`}
    </details>
  `;
}

export function Dialog({ title, onClose, children }) {
  const dialog = useRef();
  useLayoutEffect(() => {
    const element = dialog.current;
    element.showModal();
    return () => element.close();
  }, []);
  return html`
    <dialog ref=${dialog} aria-label=${title} onClose=${onClose}><h2>${title}</h2>${children}</dialog>
  `;
}

/** Enter sends, and Shift+Enter starts a new line. It stays on the page, so it keeps the focus. */
export function Composer({ label, verb, draft, send, refusal }) {
  const action = useAction();
  function submit(event) {
    event.preventDefault();
    if (refusal || !draft.text.trim()) return;
    action.act(async () => {
      await send(draft.text, draft.key);
      draft.clear();
    });
  }
  const onKeyDown = (event) =>
    event.key === "Enter" && !event.shiftKey && !event.isComposing && submit(event);
  return html`
    <form class="composer" onSubmit=${submit}>
      <div class="row">
        <textarea rows="1" dir="auto" aria-label=${label} placeholder=${label} value=${draft.text}
          readonly=${action.isBusy} onInput=${(event) => draft.write(event.target.value)} onKeyDown=${onKeyDown} />
        <button class="primary" aria-disabled=${Boolean(refusal || action.isBusy)}>${verb}</button>
      </div>
      <${Problem} error=${refusal ? { message: refusal } : action.error} />
    </form>
  `;
}
