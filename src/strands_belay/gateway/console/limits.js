// The fields of a run's limits, for the forms that start and resume runs.

import { html } from "./view.js";

const FIELDS = { steps: "Steps", tokens: "Tokens", cost: "Dollars" };

export const LimitFields = ({ limits, placeholder }) =>
  Object.entries(FIELDS).map(
    ([name, label]) => html`
      <label>${label}
        <input name=${name} type="number" min=${name === "cost" ? 0 : 1} step=${name === "cost" ? "any" : 1}
          placeholder=${placeholder} defaultValue=${limits?.[name] ?? ""} />
      </label>
    `,
  );

/** Undefined if the form sets none. */
export function limitsIn(form, earlier) {
  const given = Object.keys(FIELDS).filter((name) => form.elements[name].value);
  const limits = Object.fromEntries(given.map((name) => [name, form.elements[name].valueAsNumber]));
  return given.length ? { ...limits, on_limit: earlier?.on_limit ?? undefined } : undefined;
}
