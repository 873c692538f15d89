// The fields of a run's limits, for the forms that start and resume runs.

import { html } from "./view.js";

const FIELDS = { steps: "Steps", tokens: "Tokens", cost: "Dollars" };

/** `field(name)` gives a field's other attributes. */
export const LimitFields = ({ field }) =>
  Object.entries(FIELDS).map(
    ([name, label]) => html`
      <label>${label}
        <input name=${name} type="number" min=${name === "cost" ? 0 : 1} step=${name === "cost" ? "any" : 1}
          placeholder="No limit" ...${field(name)} />
      </label>
    `,
  );

/** A field that is empty keeps its `earlier` limit. Undefined if all are empty. */
export function limitsIn(values, earlier) {
  const given = Object.keys(FIELDS).filter((name) => values[name]);
  const limits = Object.fromEntries(given.map((name) => [name, Number(values[name])]));
  return given.length ? { ...earlier, ...limits } : undefined;
}
