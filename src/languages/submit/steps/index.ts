import { UserError } from "../../../base/errors.ts";
import type { Field } from "../../classad/index.ts";
import type { Step } from "../job.ts";
import { commentAdvice, expressionOf } from "../values.ts";
import { setContainer } from "./container.ts";
import { environmentStep } from "./environment.ts";
import { fileCheckSteps } from "./file-checks.ts";
import { setCudaVersion, setGpuProperties } from "./gpus.ts";
import { plainCommandSteps } from "./plain-commands.ts";
import { setCheckpointing, setExitPolicy, setLease, setSignals, setStatus } from "./policy.ts";
import { setArguments, setExecutable, setInitialFolder, setJavaArguments } from "./program.ts";
import { requirementsStep } from "./requirements.ts";
import { customResourceOf, customResourceStep, standardResourceSteps } from "./resources.ts";
import * as scheduling from "./scheduling.ts";
import { logSteps, streamSteps } from "./streams.ts";
import { supportSteps } from "./support.ts";
import * as transfer from "./transfer.ts";
import { setUniverse } from "./universe.ts";

export const UNDEFINED_FIELD: Field = { expr: "undefined" };

/** The steps for a description that defines these commands, in a pool that gives every job these attributes. */
export function stepsFor(commands: readonly string[], siteAttributes: readonly string[]): Step[] {
  const attributes = commands.filter((command) => /^my\./i.test(command)).map((command) => command.slice(3));
  const resources = commands.flatMap((command) => customResourceOf(command) ?? []);
  const requested = [...attributes, ...siteAttributes].flatMap(
    (attribute) => customResourceOf(attribute.replace(/^request(?!ed)/i, "request_")) ?? [],
  );
  return [
    ...attributes.map(customAttributeStep),
    setUniverse,
    ...plainCommandSteps,
    setContainer,
    setStatus,
    setInitialFolder,
    setExecutable,
    setArguments,
    setJavaArguments,
    environmentStep(),
    ...streamSteps,
    ...logSteps,
    transfer.setTransferMode,
    transfer.setInputFiles,
    transfer.setOutputFiles,
    transfer.setRemaps,
    transfer.setOutputDestination,
    transfer.setInputSize,
    transfer.setPluginMethods,
    ...standardResourceSteps,
    ...resources.map(customResourceStep),
    setGpuProperties,
    setCudaVersion,
    setExitPolicy,
    setSignals,
    setLease,
    setCheckpointing,
    scheduling.setRank,
    scheduling.setNotification,
    scheduling.setAccounting,
    scheduling.setConcurrencyLimits,
    scheduling.setDeferral,
    scheduling.setMaterialization,
    requirementsStep(distinctInOrder([...requested, ...resources, "GPUs"])),
    ...supportSteps,
    ...fileCheckSteps,
  ];
}

/** Whether `stepsFor` makes a step for this command only if it is defined. */
export function hasOwnStep(command: string): boolean {
  return /^my\./i.test(command) || customResourceOf(command) !== undefined;
}

function distinctInOrder(names: readonly string[]): string[] {
  const spellings = new Map(names.map((name) => [name.toLowerCase(), name]));
  return [...spellings].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, name]) => name);
}

function customAttributeStep(attribute: string): Step {
  const command = `MY.${attribute}`;
  if (/^(ClusterId|ProcId)$/i.test(attribute)) return (job) => job.command(command);
  return (job) => {
    if (!/^[\w.]+$/.test(attribute)) {
      const cure = "use letters, digits and underscores";
      const problem = `"${attribute}" is not an attribute name`;
      throw new UserError({ code: "bad-attribute", problem, cure, at: job.positionOf(command) });
    }
    const setting = job.command(command);
    const cure = setting && (commentAdvice(setting) ?? "write an expression; text needs double quotes around it");
    job.force(attribute, setting ? expressionOf(setting, cure) : UNDEFINED_FIELD);
  };
}
