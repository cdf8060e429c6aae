import fc from "fast-check";
import { expect, test } from "vitest";
import { SimilarDrafter } from "../../../src/languages/submit/index.ts";
import { submit } from "./fixture.ts";

const CHOICES = {
  x: ["", "1", "$(y)", "$(Cluster)"],
  y: ["2", "3"],
  arguments: ["$(x)", "\"'a b' $(x)\"", ""],
  output: ["", "out.$(JobId)", "o$(x)"],
  request_memory: ["", "1$(x)", "nonsense ("],
  request_gpus: ["", "0", "$(y)"],
  max_retries: ["", "$(x)"],
  universe: ["vanilla", "local"],
  "+Tag": ["", "$(y)"],
};

test("descriptions that are drafted one after another give what each would alone", () => {
  const lines = fc.tuple(
    ...Object.entries(CHOICES).map(([name, values]) => fc.constantFrom(...values.map((value) => `${name} = ${value}`))),
  );
  const outcome = (text, setup) => {
    try {
      return submit(text, setup).clusters;
    } catch (error) {
      return error.message;
    }
  };
  const property = fc.property(fc.array(lines, { minLength: 6, maxLength: 6 }), (descriptions) => {
    const drafter = new SimilarDrafter();
    for (const [firstId, description] of descriptions.entries()) {
      const text = `${description.join("\n")}\nqueue`;
      expect(outcome(text, { firstId, draft: drafter.draft.bind(drafter) })).toEqual(outcome(text, { firstId }));
    }
  });
  fc.assert(property, { seed: 7, numRuns: 40 });
});
