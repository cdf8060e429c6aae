import type { AdRecord } from "../classad/index.ts";
import {
  type Drafts,
  draftClusters,
  draftsOf,
  recordOver,
  type Translation,
  Translator,
  translationOf,
} from "./clusters.ts";
import type { Batch, Definition, Description } from "./description.ts";
import type { SubmitOptions, Submitter } from "./job.ts";
import { stepsFor } from "./steps/index.ts";

/** The first of its kind. */
interface Model {
  readonly translation: Translation;
  readonly translator: Translator;
  readonly template: AdRecord;
}

/**
 * Does what `draftClusters` does, for many descriptions of one job that set the same names, as a DAG's nodes do. Like the
 * jobs of one cluster, later ones take only the steps that their values affect. It remembers files, so it must be short-lived.
 */
export class SimilarDrafter {
  readonly #models = new Map<string, Model>();

  draft(description: Description, ids: readonly number[], submitter: Submitter, options: SubmitOptions): Drafts {
    const [batch, ...others] = description.clusters.flat();
    const [id] = ids;
    if (id === undefined || !batch || others.length > 0 || batch.jobsPerRow > 1 || batch.variables.length > 0)
      return draftClusters(description, ids, submitter, options);
    const kind = [submitter.folder, description.submitFile, ...batch.definitions.map(({ name }) => name)].join("\0");
    const known = this.#models.get(kind);
    // A mistake leaves a translator half way.
    this.#models.delete(kind);
    const warned = known?.translation.warnings.list().length;
    const model = known ?? modelOf(translationOf(description, submitter, options), batch, id);
    const template = known ? variantOf(known, batch, id) : model.template;
    this.#models.set(kind, model);
    const drafts = draftsOf(description, [{ id, template, jobs: [{}] }], model.translation.variables);
    return known
      ? { ...drafts, warnings: [...drafts.warnings, ...known.translation.warnings.list().slice(warned)] }
      : drafts;
  }
}

function modelOf(translation: Translation, batch: Batch, id: number): Model {
  const { variables, initial } = translation;
  variables.cluster = id;
  initial.set("clusterid", { name: "ClusterId", field: id });
  for (const definition of batch.definitions) variables.define(definition);
  const steps = stepsFor(
    variables.names(),
    Array.from(initial.values(), ({ name }) => name),
    translation.submitter.config,
  );
  const translator = new Translator(translation, steps, batch);
  return { translation, translator, template: recordOver(new Map(), translator.first) };
}

function variantOf({ translation: { variables }, translator, template }: Model, batch: Batch, id: number): AdRecord {
  const last = new Map(batch.definitions.map((definition) => [definition.name.toLowerCase(), definition]));
  const changed = [...last.values()].filter(({ name, value }) => variables.definitionOf(name)?.value !== value);
  for (const definition of last.values()) variables.define(definition);
  variables.cluster = id;
  const ofCluster = ["cluster", "clusterid"].map((name): Definition => ({ name, value: `${id}`, at: batch.at }));
  translator.moveOn({ ...batch, definitions: [...changed, ...ofCluster] });
  const fields = new Map(Object.entries(template)).set("ClusterId", id);
  for (const { name, field } of translator.differences().values()) {
    if (field === undefined) fields.delete(name);
    else fields.set(name, field);
  }
  return Object.fromEntries(fields);
}
