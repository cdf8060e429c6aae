import { z } from "zod";
import { HoldCode } from "../../../core/queue/outcome.ts";
import { EarlyEnd, holdFor, oneLine } from "../../run/early-end.ts";
import { type Answer, ask } from "./ask.ts";
import type { Engine } from "./runtime.ts";

const REFERENCE = /^[a-z\d][\w.:/@-]{0,511}$/i;
const ANSWER_MS = 120_000;

const words = z.array(z.string()).nullish();
const inspection = z.tuple([
  z.object({
    Id: z.string().regex(/^(sha256:)?[\da-f]+$/),
    Config: z.object({ Entrypoint: words, Cmd: words }).nullish(),
  }),
]);

export interface StoredImage {
  readonly id: string;
  readonly entryPoint: readonly string[];
  readonly defaultArguments: readonly string[];
}

/** Pulls an image that the engine lacks. Throws an `EarlyEnd` if it cannot be had. */
export async function obtainImage(
  engine: Engine,
  url: string,
  alwaysPulls: boolean,
  signal: AbortSignal,
): Promise<StoredImage> {
  const name = url.replace("docker://", "");
  const hold = (why: string): EarlyEnd =>
    holdFor(HoldCode.invalidDockerImage, 0, oneLine(`Cannot get the image ${name}: ${why}`));
  if (!REFERENCE.test(name)) throw hold("that is no image's name. To fix: write it as [REGISTRY/]NAME[:TAG]");
  const askBriefly = (...args: string[]): Promise<Answer> =>
    ask([engine.program, ...args], AbortSignal.any([signal, AbortSignal.timeout(ANSWER_MS)]));

  const stored = alwaysPulls ? undefined : await askBriefly("image", "inspect", name);
  if (stored?.isOk) return imageIn(stored.output);
  // Without the scheme Podman would take a name such as oci:/path for a file, and read it with the agent's rights.
  const pulled = await ask([engine.program, "pull", "--quiet", engine.kind === "podman" ? url : name], signal);
  const fresh = pulled.isOk ? await askBriefly("image", "inspect", name) : pulled;
  if (fresh.isOk) return imageIn(fresh.output);
  const health = await askBriefly("version");
  if (health.isOk) throw hold(fresh.problem);
  throw new EarlyEnd({ kind: "refused", reason: oneLine(`${engine.program} does not work: ${health.problem}`) });
}

function imageIn(output: string): StoredImage {
  const [{ Id, Config }] = inspection.parse(JSON.parse(output));
  return { id: Id, entryPoint: Config?.Entrypoint ?? [], defaultArguments: Config?.Cmd ?? [] };
}
