import { findGpus, outputOf, type Run } from "../agent/linux/discovery.ts";
import { UserError } from "../base/errors.ts";
import { defineCommand, print, printError, usageError } from "../client/command.ts";
import { GPU_OPTIONS, gpuOptionsOf, gpuReportOf } from "../core/slots/gpus.ts";

const TIMEOUT_SECONDS = 60;

export const command = defineCommand({
  summary: "Print this machine's NVIDIA GPUs as an ad",
  details:
    "It asks nvidia-smi, as the agent does, and needs no pool. If CUDA_VISIBLE_DEVICES or GPU_DEVICE_ORDINAL is set, it " +
    "lists only those GPUs and any that -device adds. Without a GPU it prints DetectedGPUs=0.",
  options: GPU_OPTIONS,
  async run(args) {
    const words = args.given.flatMap(({ name, modifiers, values }) => {
      const odd = values.find((value, index) => index > 0 || !/^[^-\s]\S*$/.test(value));
      if (odd !== undefined) throw usageError(`-${name} cannot take "${odd}"`);
      return [`-${name}${modifiers && `:${modifiers}`}`, ...values];
    });
    const options = gpuOptionsOf(words, process.env);
    const run: Run = async (program) => {
      const call = `# ${[program.executable, ...program.args].join(" ")}\n`;
      if (args.has("verbose")) printError(call);
      const output = await outputOf(program, 1000 * TIMEOUT_SECONDS, `${TIMEOUT_SECONDS} s`);
      if (args.has("diagnostic")) printError(call + output);
      return output;
    };
    const warn = (problem: string): void => printError(`# ${problem}\n`);
    const gpus = await findGpus(options, process.env.PATH, run, warn).catch((error: unknown) => {
      if (!(error instanceof UserError)) throw error;
      if (error.message.includes("No devices were found")) return [];
      throw new UserError({ ...error.complaint, cure: "check NVIDIA's driver" });
    });
    for (const line of gpuReportOf(gpus, options)) print(`${line}\n`);
    return 0;
  },
});
