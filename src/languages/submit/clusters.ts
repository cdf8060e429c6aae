import { type Complaint, invariant, type SourcePosition, UserError } from "../../base/errors.ts";
import type { AdRecord } from "../classad/index.ts";
import type { Batch, Description } from "./description.ts";
import { initialAttributes } from "./initial-attributes.ts";
import type { SubmitOptions, Submitter } from "./job.ts";
import { hasOwnStep, stepsFor, UNDEFINED_FIELD } from "./steps/index.ts";
import { type Attribute, type Attributes, sameField, type Translation, Translator } from "./translator.ts";
import { unusedLines } from "./unused.ts";
import { Variables } from "./variables.ts";

export interface ClusterDraft {
  readonly id: number;
  /** The cluster's ad, which is that of its first job. */
  readonly template: AdRecord;
  /** How each job differs from the template; `undefined` masks an attribute. ProcId is the index. */
  readonly jobs: AdRecord[];
}

export interface Drafts {
  readonly clusters: ClusterDraft[];
  readonly warnings: Complaint[];
  /** Whether the user adds to the generated `Requirements`. */
  readonly hasOwnRequirements: boolean;
}

/** For the records of all jobs together, which must fit in the memory of one process. */
const MOST_RECORD_CHARACTERS = 512 * 1024 * 1024;
const CHARACTERS_PER_ATTRIBUTE = 32;

/** Makes the ads of all jobs. `ids` has one id for each of the description's clusters. */
export function draftClusters(
  description: Description,
  ids: readonly number[],
  submitter: Submitter,
  options: SubmitOptions,
): Drafts {
  const translation = translationOf(description, submitter, options);
  const { variables, initial } = translation;
  const budget = new Budget();
  const clusters = description.clusters.map((batches, index) => {
    const id = ids[index];
    invariant(id !== undefined, "each cluster has an id");
    variables.cluster = id;
    initial.set("clusterid", { name: "ClusterId", field: id });
    return draftCluster(id, batches, translation, budget);
  });
  return draftsOf(description, clusters, variables);
}

export function translationOf(description: Description, submitter: Submitter, options: SubmitOptions): Translation {
  const { submitFile, warnings } = description;
  const variables = new Variables(submitter, submitFile, description.asked);
  const fields = Object.entries(initialAttributes(submitter, submitFile, warnings));
  const initial: Attributes = new Map(fields.map(([name, field]) => [name.toLowerCase(), { name, field }]));
  return { submitter, options, variables, warnings, initial };
}

export function draftsOf(description: Description, clusters: ClusterDraft[], variables: Variables): Drafts {
  return {
    clusters,
    warnings: [...description.warnings.list(), ...unusedLines(description, variables.asked)],
    hasOwnRequirements: ["requirements", "MY.Requirements"].some((name) => variables.definitionOf(name)?.value),
  };
}

function draftCluster(id: number, batches: readonly Batch[], translation: Translation, budget: Budget): ClusterDraft {
  const { variables, initial } = translation;
  const initialNames = Array.from(initial.values(), ({ name }) => name);
  const jobs: AdRecord[] = [];
  let template: Attributes | undefined;
  let translator: Translator | undefined;
  /** How the translator's first job differs from the template. */
  let shared: Attributes = new Map();
  for (const [position, batch] of batches.entries()) {
    if (needsOtherSteps(batch, batches[position - 1], variables)) translator = undefined;
    for (const definition of batch.definitions) variables.define(definition);
    variables.bindItems(batch.variables, batch.at);
    translator?.moveOn(batch);
    for (const { index: row, values } of batch.rows) {
      for (let step = 0; step < batch.jobsPerRow; step++) {
        variables.place = { proc: jobs.length, step, row, values };
        if (translator && template) {
          const own = translator.differences();
          const record = recordOver(template, shared.size === 0 ? own : new Map([...shared, ...own]));
          budget.charge(record, batch.at);
          jobs.push(record);
        } else {
          translator = new Translator(translation, stepsFor(variables.names(), initialNames), batch);
          template ??= translator.first;
          shared = changesBetween(template, translator.first);
          jobs.push(recordOver(template, shared));
        }
      }
    }
  }
  return { id, template: recordOver(new Map(), template ?? initial), jobs };
}

class Budget {
  #characters = 0;

  charge(record: AdRecord, at: SourcePosition): void {
    for (const name in record) {
      const field = record[name];
      const text = typeof field === "object" ? field.expr : field;
      this.#characters += CHARACTERS_PER_ATTRIBUTE + (typeof text === "string" ? text.length : 0);
    }
    if (this.#characters <= MOST_RECORD_CHARACTERS) return;
    throw new UserError({
      code: "submission-too-large",
      problem: `what differs between these jobs is past the limit of ${MOST_RECORD_CHARACTERS / 2 ** 20} MiB`,
      cure: "submit them in parts; if environment differs between jobs, have getenv name only what they need",
      at,
    });
  }
}

/** Generated files have thousands of queue statements that set the same few commands, and those share a translator. */
function needsOtherSteps(batch: Batch, previous: Batch | undefined, variables: Variables): boolean {
  if (batch.variables.join() !== previous?.variables.join()) return true;
  return batch.definitions.some(({ name }) => hasOwnStep(name) && !variables.definitionOf(name));
}

function changesBetween(before: Attributes, after: Attributes): Attributes {
  const changes = new Map<string, Attribute>();
  for (const [key, { name }] of before) if (!after.has(key)) changes.set(key, { name, field: undefined });
  for (const [key, attribute] of after) {
    if (!sameField(attribute.field, before.get(key)?.field)) changes.set(key, attribute);
  }
  return changes;
}

export function recordOver(template: Attributes, attributes: Attributes): AdRecord {
  let record: AdRecord = {};
  attributes.forEach(({ name, field }, key) => {
    if (sameField(field, template.get(key)?.field)) return;
    // Assignment would take this one name as an order, while a computed key is only a key.
    if (name === "__proto__") record = { ...record, [name]: field ?? UNDEFINED_FIELD };
    else record[name] = field ?? UNDEFINED_FIELD;
  });
  return record;
}
