import { basename, resolve } from "node:path";
import { getOrAdd } from "../../base/collections.ts";
import { systemCodeOf } from "../../base/errors.ts";
import { type Hold, HoldCode, type RunId } from "../../core/queue/outcome.ts";
import { BUILT_IN_METHODS } from "../../core/slots/transfer-methods.ts";
import { schemeOf } from "../../languages/submit/paths.ts";
import { statIfThere } from "../../transfer/disk.ts";
import type { Pending } from "../../transfer/sandbox-files.ts";
import { holdForUrl } from "../../transfer/urls/failure.ts";
import { pluginFilesIn } from "../../transfer/urls/plugin-files.ts";
import { type Direction, type UrlMove, withoutSecrets } from "../../transfer/urls/url.ts";
import { holdingMistakes } from "./failures.ts";
import { buildEnvironment } from "./launch-plan.ts";
import { launchBeside, type Plugins } from "./plugins.ts";
import type { RunHeader, UrlSetup } from "./run-record.ts";
import { filesOf } from "./scratch.ts";
import type { Placement } from "./settings.ts";

const DEFAULT_PATH = "PATH=/usr/local/bin:/usr/bin:/bin";

export function urlSetupOf(
  { job, slot, settings, identity }: Placement,
  scratch: string,
  sitePlugins: ReadonlyMap<string, string>,
  ownPlugins: Pending["plugins"],
): UrlSetup {
  const { areEnabled, allowsOwnPlugins, pluginSeconds, ...terms } = settings.urls;
  const surroundings = { slot, settings, home: identity.account.home, scratch, workingFolder: scratch };
  const environment = holdingMistakes(HoldCode.failedToCreateProcess, () => buildEnvironment(job, surroundings));
  const variable = (name: string): string | undefined =>
    environment.find((entry) => entry.startsWith(`${name}=`))?.slice(name.length + 1);
  const own = allowsOwnPlugins ? ownPlugins.map(([method, name]) => [method, `${scratch}/${name}`] as const) : [];
  const authorities = variable("SSL_CERT_FILE");
  return {
    methods: areEnabled ? [...BUILT_IN_METHODS.map((method) => [method, null] as const), ...sitePlugins, ...own] : [],
    terms: {
      ...terms,
      authorities: authorities ? resolve(scratch, authorities) : undefined,
      tokens: variable("_CONDOR_CREDS"),
    },
    pluginSeconds,
    credentials: identity.credentials,
    environment: [...environment, ...(variable("PATH") ? [] : [DEFAULT_PATH])].filter((entry) => !entry.includes("\0")),
  };
}

/** Fetches and sends one run's URLs, with the job's rights. */
export class UrlMover {
  constructor(
    private readonly run: RunId,
    private readonly header: RunHeader,
    private readonly setup: UrlSetup,
    private readonly plugins: Plugins,
  ) {}

  /** After an abort the result means nothing. */
  async move(direction: Direction, moves: readonly UrlMove[], signal: AbortSignal): Promise<Hold | undefined> {
    const methods = new Map(this.setup.methods);
    const batches = new Map<string | null, UrlMove[]>();
    for (const move of moves) {
      const method = schemeOf(move.url)?.toLowerCase() ?? "";
      const plugin = methods.get(method);
      if (plugin !== undefined) getOrAdd(batches, plugin, () => []).push(move);
      else {
        const cure = "ask the administrator which methods there are, or bring a plug-in with transfer_plugins";
        return holdForUrl(direction, move.url, { problem: `This machine has no method "${method}"`, subcode: 0, cure });
      }
    }
    for (const [plugin, batch] of batches) {
      const hold = await (plugin === null
        ? filesOf(this.header.scratch).moveUrls({ direction, moves: batch, terms: this.setup.terms }, signal)
        : this.byPlugin(plugin, direction, batch, signal));
      if (hold || signal.aborted) return hold;
    }
    return undefined;
  }

  private async byPlugin(
    plugin: string,
    direction: Direction,
    moves: readonly UrlMove[],
    signal: AbortSignal,
  ): Promise<Hold | undefined> {
    const { scratch } = this.header;
    const { credentials, environment, pluginSeconds } = this.setup;
    const paths = pluginFilesIn(scratch.path);
    const words = ["-infile", paths.orders, "-outfile", paths.results, ...(direction === "upload" ? ["-upload"] : [])];
    const launch = launchBeside(this.header, {
      credentials,
      input: "/dev/null",
      output: paths.printed,
      error: paths.printed,
      executable: plugin,
      arguments: [plugin, ...words],
      environment,
    });
    await filesOf(scratch).briefPlugin(scratch.path, moves);
    const { status, failure } = await this.plugins.run(this.run, launch, pluginSeconds, signal);
    const { results, printed } = await filesOf(scratch).debriefPlugin(scratch.path);

    const failed = results.find(({ succeeded }) => !succeeded);
    const done = new Set(results.filter(({ succeeded }) => succeeded).map(({ url }) => url));
    // A plug-in may leave a URL out of its result or rewrite it, but two results for one URL stand for no other.
    const asked = new Set(moves.map(({ url }) => url));
    const unanswered =
      moves.filter(({ url }) => !done.has(url)).length - results.filter(({ url }) => !asked.has(url)).length;
    if (!failure && !failed && unanswered <= 0) {
      const absent = direction === "download" ? moves.find(({ path }) => isAbsent(path)) : undefined;
      const problem = `The plug-in ${basename(plugin)} reported success, but left no file`;
      return absent && holdForUrl(direction, absent.url, { problem, subcode: 0 });
    }
    const move = moves.find(({ url }) => url === failed?.url) ?? moves.find(({ url }) => !done.has(url)) ?? moves[0];
    const how = failure ?? (failed ? "failed" : "gave no result for it");
    const said = moves.reduce((text, { url }) => withoutSecrets(text, url), failed?.error ?? printed);
    const problem = `The plug-in ${basename(plugin)} ${how}${said && `: ${said}`}`;
    return holdForUrl(direction, move?.url ?? "", { problem, subcode: status });
  }
}

function isAbsent(path: string): boolean {
  try {
    return statIfThere(path) === undefined;
  } catch (error) {
    // Root may be shut out of a sandbox on a network file system.
    return systemCodeOf(error) !== "EACCES";
  }
}
