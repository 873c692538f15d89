// What every page is built from: Preact, hooks for loading and acting, and small shared parts.

import { isRetryable, sleep, untilVisible } from "./api.js";
import htm from "./vendor/htm.js";
import { useEffect, useLayoutEffect, useRef, useState } from "./vendor/hooks.js";
import { Component, h } from "./vendor/preact.js";

export { useEffect, useLayoutEffect, useRef, useState };
export const html = htm.bind(h);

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
      while (!signal.aborted) {
        const began = performance.now();
        try {
          set({ data: await load(signal, show), error: null, isWhole: true });
          if (!every) return;
          // A load that is slow is repeated less often, to spare Temporal.
          await sleep(Math.max(every, 5 * (performance.now() - began)));
        } catch (error) {
          set({ error });
          if (!isRetryable(error) && !every) return;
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
  const place = `belay:${location.pathname}:${name}`;
  const [value, setValue] = useState(() => JSON.parse(sessionStorage.getItem(place)) ?? initial);
  function keep(next) {
    setValue(next);
    try {
      sessionStorage.setItem(place, JSON.stringify(next));
    } catch {
      // A draft that is too large to store is still on the page.
    }
  }
  return [value, keep];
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
    // The link that led here may be gone, and a keyboard must go on from somewhere.
    if (document.activeElement === document.body) heading.current.focus();
  }, []);
  return html`
    <div class="row title"><h1 tabindex="-1" ref=${heading}><bdi>${title}</bdi></h1>${beside}</div>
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

export const Problem = ({ error }) => html`<p class="alert" role="alert">${error?.message}</p>`;

export const Badge = ({ status, ...rest }) =>
  html`<span class="badge ${status}" ...${rest}>${status.replaceAll("_", " ")}</span>`;

export const RunLink = ({ id }) => html`<a class="id" href=${linkToRun(id)}><bdi>${id}</bdi></a>`;

/** Unlike a disabled button, a busy one keeps the keyboard's focus. */
export const Button = ({ action, work, children, ...rest }) =>
  html`<button type="button" aria-disabled=${action.isBusy} onClick=${() => action.act(work)} ...${rest}>${children}</button>`;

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
