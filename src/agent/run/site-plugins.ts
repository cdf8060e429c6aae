import { isAbsolute } from "node:path";
import { messageOf } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import { urlAttributes } from "../../core/slots/transfer-methods.ts";
import { type AdRecord, parseAds, toField } from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import { outputOf } from "../linux/discovery.ts";
import { probeAccountOf } from "../linux/probe.ts";

const TIME_KNOB = "FILETRANSFER_PLUGIN_CLASSAD_TIMEOUT";

export interface SitePlugins {
  /** The plug-in for each method. */
  readonly byMethod: ReadonlyMap<string, string>;
  /** For the slots' ads, if there is any plug-in. */
  readonly attributes: AdRecord;
}

/** Asks each of `FILETRANSFER_PLUGINS` what it can do. One that fails costs the machine only its methods. */
export async function findSitePlugins(config: Config, log: Log): Promise<SitePlugins> {
  const paths = config.boolean("ENABLE_URL_TRANSFERS") ? config.list("FILETRANSFER_PLUGINS") : [];
  const asked = paths.map((path) =>
    ask(path, config).catch((error: unknown) => {
      log.error({ plugin: path, problem: messageOf(error) }, "a transfer plug-in is left out");
      return undefined;
    }),
  );
  const found = (await Promise.all(asked)).filter((plugin) => plugin !== undefined);
  const byMethod = new Map(found.flatMap((plugin) => [...plugin.byMethod]));
  const own: AdRecord = Object.fromEntries(found.flatMap((plugin) => Object.entries(plugin.attributes)));
  return { byMethod, attributes: found.length > 0 ? { ...own, ...urlAttributes(config, byMethod.keys()) } : {} };
}

async function ask(path: string, config: Config): Promise<SitePlugins> {
  if (!isAbsolute(path)) throw new Error("its path is not absolute");
  const program = { executable: path, args: ["-classad"] };
  const answer = await outputOf(program, 1000 * config.number(TIME_KNOB), TIME_KNOB, probeAccountOf(config));
  const [ad] = parseAds(answer, "long");
  const listed = (name: string): string[] => (ad?.string(name) ?? "").split(/[\s,]+/).filter((word) => word !== "");
  if (!ad || listed("SupportedMethods").length === 0) throw new Error("with -classad it prints no SupportedMethods");
  if (ad.boolean("MultipleFileSupport") !== true) throw new Error("it lacks MultipleFileSupport, which Kuntur needs");
  const attributes = listed("StartdAttrs").flatMap((name) => {
    const expr = ad.get(name);
    return expr ? [[name, toField(expr)] as const] : [];
  });
  return {
    byMethod: new Map(listed("SupportedMethods").map((method) => [method.toLowerCase(), path])),
    attributes: Object.fromEntries(attributes),
  };
}
