import { chownSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, isAbsolute } from "node:path";
import { messageOf } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import { urlAttributes } from "../../core/slots/transfer-methods.ts";
import { type AdRecord, ClassAd, parseAds, printValue, toField } from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import { outputOf } from "../linux/discovery.ts";
import { probeAccountOf } from "../linux/probe.ts";

const TIME_KNOB = "FILETRANSFER_PLUGIN_CLASSAD_TIMEOUT";

export interface SitePlugin {
  readonly path: string;
  readonly version: number;
  /** The job's variables that begin with this and an underscore are meant for it. */
  readonly name: string;
}

export interface SitePlugins {
  /** The plug-in for each method. */
  readonly byMethod: ReadonlyMap<string, SitePlugin>;
  /** For the slots' ads, if there is any plug-in. */
  readonly attributes: AdRecord;
}

/** Asks each of `FILETRANSFER_PLUGINS` what it can do. One that fails costs the machine only its methods. */
export async function findSitePlugins(config: Config, log: Log): Promise<SitePlugins> {
  const paths = config.boolean("ENABLE_URL_TRANSFERS") ? config.list("FILETRANSFER_PLUGINS") : [];
  const asked = paths.map((path) =>
    ask(path, config, log).catch((error: unknown) => {
      log.error({ plugin: path, problem: messageOf(error) }, "a transfer plug-in is left out");
      return undefined;
    }),
  );
  const found = (await Promise.all(asked)).filter((plugin) => plugin !== undefined);
  const byMethod = new Map(found.flatMap((plugin) => [...plugin.byMethod]));
  const own: AdRecord = Object.fromEntries(found.flatMap((plugin) => Object.entries(plugin.attributes)));
  return { byMethod, attributes: found.length > 0 ? { ...own, ...urlAttributes(config, byMethod.keys()) } : {} };
}

async function ask(path: string, config: Config, log: Log): Promise<SitePlugins> {
  if (!isAbsolute(path)) throw new Error("its path is not absolute");
  const program = { executable: path, args: ["-classad"] };
  const answer = await outputOf(program, 1000 * config.number(TIME_KNOB), TIME_KNOB, probeAccountOf(config));
  const [ad] = parseAds(answer, "long");
  const listed = (name: string): string[] => (ad?.string(name) ?? "").split(/[\s,]+/).filter((word) => word !== "");
  if (!ad || listed("SupportedMethods").length === 0) throw new Error("with -classad it prints no SupportedMethods");
  const isSingle = ad.boolean("MultipleFileSupport") !== true;
  if (!isSingle && !config.boolean("ENABLE_MULTIFILE_TRANSFER_PLUGINS"))
    throw new Error("ENABLE_MULTIFILE_TRANSFER_PLUGINS is false");
  const offered = listed("SupportedMethods").map((method) => method.toLowerCase());
  const name = offered.includes("pelican") ? "PELICAN" : pluginNameOf(path);
  const plugin = { path, name, version: isSingle ? 1 : Math.max(2, ad.number("ProtocolVersion") ?? 2) };
  const methods: string[] = [];
  for (const method of offered) {
    await fetchTestUrl(plugin, config.get(`${method}_TEST_URL`), config).then(
      () => methods.push(method),
      (error: unknown) => log.error({ plugin: path, method, problem: messageOf(error) }, "a method failed its test"),
    );
  }
  const attributes = listed("StartdAttrs").flatMap((name) => {
    const expr = ad.get(name);
    return expr ? [[name, toField(expr)] as const] : [];
  });
  return {
    byMethod: new Map(methods.map((method) => [method, plugin])),
    attributes: Object.fromEntries(attributes),
  };
}

/** `curl_plugin` and `curl.py` are both `CURL`. */
export function pluginNameOf(path: string): string {
  return basename(path)
    .replace(/_plugin.*|\.[^.]*$/, "")
    .toUpperCase();
}

/** Throws if the plug-in cannot fetch it. */
async function fetchTestUrl({ path, version }: SitePlugin, url: string | undefined, config: Config): Promise<void> {
  if (!url) return;
  const account = probeAccountOf(config);
  const folder = mkdtempSync(`${tmpdir()}/kuntur-plugin-test-`);
  try {
    const [orders, file] = [`${folder}/in`, `${folder}/file`];
    const order = ClassAd.fromRecord({ Url: url, LocalFileName: file });
    writeFileSync(orders, printValue(order, "new"), { mode: 0o644 });
    if (account) chownSync(folder, account.uid, account.gid);
    const args = version === 1 ? [url, file] : ["-infile", orders, "-outfile", `${folder}/out`];
    await outputOf({ executable: path, args, folder }, 1000 * config.number(TIME_KNOB), TIME_KNOB, account);
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}
