// Shows what models, tools and users have written. None of it can run a script or cause a request.

import { get, request, runPath, save } from "./api.js";
import { Marked } from "./vendor/marked.js";
import DOMPurify from "./vendor/purify.js";
import {
  Button,
  Data,
  Details,
  Problem,
  html,
  useAction,
  useEffect,
  useLayoutEffect,
  useLoaded,
  useRef,
  useState,
} from "./view.js";

const LONGEST_MARKDOWN = 50_000;
const INLINE_IMAGE = /^data:image\/(png|jpeg|gif|webp);base64,[\w+/=]+$/;
const SANITIZING = {
  RETURN_DOM_FRAGMENT: true,
  ALLOWED_TAGS:
    "a blockquote br code del em h3 hr img li ol p pre strong table tbody td th thead tr ul".split(
      " ",
    ),
  ALLOWED_ATTR: ["align", "alt", "href", "src", "start"],
  ALLOW_DATA_ATTR: false,
  ALLOW_ARIA_ATTR: false,
};

const escaped = (text) => text.replace(/[&<>"]/g, (it) => `&#${it.charCodeAt(0)};`);
const marked = new Marked({
  breaks: true,
  renderer: {
    html: ({ text }) => escaped(text),
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
    // A reply's headings would otherwise rank with the page's own.
    heading({ tokens }) {
      return `<h3>${this.parser.parseInline(tokens)}</h3>`;
    },
    image: ({ href, text }) =>
      INLINE_IMAGE.test(href)
        ? false
        : `<a href="${escaped(href)}">Image: ${escaped(text || href)}</a>`,
  },
});

DOMPurify.addHook("afterSanitizeAttributes", (node) => {
  // A wide table scrolls, and a keyboard must be able to scroll it.
  if (node.tagName === "TABLE") node.tabIndex = 0;
  if (node.hasAttribute("src") && !INLINE_IMAGE.test(node.getAttribute("src")))
    node.removeAttribute("src");
  if (node.tagName !== "A") return;
  // A link to the gateway itself would be followed with the reader's own rights.
  const url = URL.parse(node.getAttribute("href") ?? "");
  if (url && /^(https?|mailto):$/.test(url.protocol) && url.origin !== location.origin) {
    Object.assign(node, { target: "_blank", rel: "noopener noreferrer" });
  } else {
    node.removeAttribute("href");
  }
});

export function Markdown({ text }) {
  const element = useRef();
  useLayoutEffect(() => {
    const isPlain = text.length > LONGEST_MARKDOWN;
    element.current.classList.toggle("plain", isPlain);
    element.current.replaceChildren(
      isPlain ? text : DOMPurify.sanitize(marked.parse(text), SANITIZING),
    );
  }, [text]);
  return html`<div class="text" dir="auto" ref=${element}></div>`;
}

/** Strands content blocks, or a prompt in any of its forms. */
export function Blocks({ blocks, asData = false }) {
  const show = (block) => {
    const bytes = block.image?.source?.bytes?.$base64;
    const source = `data:image/${block.image?.format};base64,${bytes}`;
    if (block.role)
      return html`<p class="label">${block.role}</p><${Blocks} blocks=${block.content} />`;
    if (INLINE_IMAGE.test(source) && bytes)
      return html`<img src=${source} alt="An image in the message" />`;
    if (block.toolResult) return html`<${Blocks} blocks=${block.toolResult.content} asData />`;
    if (block.document) return html`<p class="quiet">The document ${block.document.name}</p>`;
    if (typeof block.text === "string" && !asData)
      return html`<p class="text plain" dir="auto">${block.text}</p>`;
    return html`<${Data} value=${block.text ?? block.json ?? block.toolUse ?? `(${Object.keys(block)})`} />`;
  };
  return (typeof blocks === "string" ? [{ text: blocks }] : (blocks ?? [])).map(show);
}

export function Fetched({ path, blocksIn }) {
  const { data, error } = useLoaded((signal) => get(path, signal), [path]);
  const blocks = data && blocksIn(data);
  if (!data)
    return error ? html`<${Problem} error=${error} />` : html`<p class="quiet">Loading…</p>`;
  return blocks.length
    ? html`<${Blocks} blocks=${blocks} asData />`
    : html`<p class="quiet">It was not recorded.</p>`;
}

/** An owner is given only the messages, since a system prompt is the operator's. */
export function ModelInput({ path }) {
  const { data, error } = useLoaded((signal) => get(path, signal), [path]);
  if (!data)
    return error ? html`<${Problem} error=${error} />` : html`<p class="quiet">Loading…</p>`;
  const { model, system_prompt, tools, tool_choice, messages } = data;
  const folded = (summary, value) =>
    html`<${Details} summary=${summary} content=${() => html`<${Data} value=${value} />`} />`;
  return html`
    ${model && folded(`Model: ${model.id ?? model.provider}`, model)}
    ${system_prompt && html`<p class="label">System prompt</p><${Blocks} blocks=${system_prompt} asData />`}
    ${tools?.length > 0 && folded(`Tools: ${tools.map((it) => it.name).join(", ")}`, tools)}
    ${tool_choice && folded("Tool choice", tool_choice)}
    ${messages.length ? html`<${Blocks} blocks=${messages} asData />` : html`<p class="quiet">Its messages were not recorded.</p>`}
  `;
}

export function Attachment({ run, file }) {
  const action = useAction();
  const [preview, setPreview] = useState(null);
  const read = async () => (await request(`${runPath(run)}/files/${file.id}`)).blob();
  useEffect(() => {
    if (file.url || !/^image\/(png|jpeg|gif|webp)$/.test(file.media_type)) return;
    const loading = read().then(URL.createObjectURL, () => null);
    loading.then(setPreview);
    return () => loading.then((url) => url && URL.revokeObjectURL(url));
  }, [file.id]);
  if (file.url)
    return html`<p><a href=${file.url} target="_blank" rel="noopener noreferrer">${file.name}</a></p>`;
  const download = async () =>
    save(file.name, new Blob([await read()], { type: "application/octet-stream" }));
  return html`
    <div class="file">
      ${preview && html`<img src=${preview} alt=${file.name} />`}
      <${Button} action=${action} work=${download}>Download ${file.name}<//>
      <${Problem} error=${action.error} />
    </div>
  `;
}
