// The form that asks for a token, and the line that says who is signed in.

import { request } from "./api.js";
import { recall, remember, signOut } from "./session.js";
import { Page, Problem, html, useAction } from "./view.js";

/** `refusal` is the gateway's answer to a request with no token. */
export function SignIn({ refusal, onDone }) {
  const action = useAction();
  const earlier = recall("refusal");
  async function submit(form) {
    const token = form.elements.token.value.trim();
    form.reset();
    await request("me", { token });
    remember("token", token);
    remember("refusal", null);
    onDone();
  }
  if (!refusal.wantsToken) return html`<main><${Page} title="Sign in"><${Problem} error=${refusal} /><//></main>`;
  return html`
    <main class="narrow">
      <${Page} title="Sign in">
        <form class="stack" onSubmit=${(event) => (event.preventDefault(), action.act(() => submit(event.target)))}>
          <label>Token<input name="token" type="password" autocomplete="off" pattern="\\s*[!-~]+\\s*" required autofocus /></label>
          <p class="quiet">It is kept in this tab until you sign out or close it.</p>
          <${Problem} error=${action.error ?? (earlier && { message: `You were signed out. ${earlier}` })} />
          <div class="row"><button class="primary" aria-disabled=${action.isBusy}>Continue</button></div>
        </form>
      <//>
    </main>
  `;
}

export const Caller = ({ me }) => html`
  <span class="caller">
    <span><bdi>${me.name}</bdi>${me.operator && me.name !== "operator" && " (operator)"}</span>
    ${recall("token") && html`<button onClick=${() => signOut()}>Sign out</button>`}
  </span>
`;
