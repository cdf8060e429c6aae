import { basename } from "node:path";
import { secondsOf } from "../../base/clock.ts";
import { getOrAdd } from "../../base/collections.ts";
import { attempt } from "../../base/errors.ts";
import type { Hold, RunId } from "../../core/queue/outcome.ts";
import { type AdRecord, ClassAd, realField } from "../../languages/classad/index.ts";
import { schemeOf } from "../../languages/submit/paths.ts";
import { stat } from "../../transfer/disk.ts";
import { holdForUrl } from "../../transfer/urls/failure.ts";
import { pluginFilesIn } from "../../transfer/urls/plugin-files.ts";
import { type Direction, type UrlMove, withoutSecrets } from "../../transfer/urls/url.ts";
import { launchBeside, type PluginEnd, type Plugins } from "./plugins.ts";
import type { PluginSetup, RunHeader, UrlSetup } from "./run-record.ts";
import { filesOf } from "./scratch.ts";
import { withoutSecretsOf } from "./transfer-history.ts";

/** A plug-in that reports a failure and exits with 0 counts as if it had exited with 1. */
const REPORTED_FAILURE = 1 << 8;
/** HTCondor's numbers for how a call of a plug-in went. */
const CallResult = { success: 0, error: 1, timedOut: 3, notStarted: 4 };

/** Fetches and sends one run's URLs, with the job's rights. It serves for one transfer. */
export class UrlMover {
  /** One ad for each file, in the form that HTCondor's plug-ins give, and without secrets. */
  readonly results: AdRecord[] = [];
  /** One for each call of a plug-in. */
  readonly calls: AdRecord[] = [];

  constructor(
    private readonly run: RunId,
    private readonly header: RunHeader,
    private readonly setup: UrlSetup,
    private readonly plugins: Plugins,
  ) {}

  hasPluginFor(url: string): boolean {
    return typeof this.programFor(url) === "string";
  }

  /** After an abort the result means nothing. */
  async move(direction: Direction, moves: readonly UrlMove[], signal: AbortSignal): Promise<Hold | undefined> {
    const batches = new Map<string | null, UrlMove[]>();
    for (const move of moves) {
      const plugin = this.programFor(move.url);
      if (plugin !== undefined) getOrAdd(batches, plugin, () => []).push(move);
      else {
        const problem = `This machine has no method "${methodOf(move.url)}"`;
        const cure = "ask the administrator which methods there are, or bring a plug-in with transfer_plugins";
        return holdForUrl(direction, move.url, { problem, subcode: 0, cure });
      }
    }
    for (const [plugin, batch] of batches) {
      const isTogether = plugin !== null && this.setupOf(plugin).version > 1;
      for (const part of isTogether ? [batch] : batch.map((move) => [move])) {
        const hold = await (plugin === null
          ? this.builtIn(direction, part, signal)
          : this.byPlugin(plugin, direction, part, signal));
        if (hold || signal.aborted) return hold;
      }
    }
    return undefined;
  }

  /** Null for a method that is built in. */
  private programFor(url: string): string | null | undefined {
    const method = methodOf(url);
    return this.setup.methods.findLast(([known]) => known === method)?.[1];
  }

  private setupOf(plugin: string): PluginSetup {
    return this.setup.plugins?.[plugin] ?? { version: 2, environment: this.setup.environment };
  }

  private async builtIn(direction: Direction, moves: UrlMove[], signal: AbortSignal): Promise<Hold | undefined> {
    const startedAtMs = Date.now();
    const hold = await filesOf(this.header.scratch).moveUrls({ direction, moves, terms: this.setup.terms }, signal);
    if (signal.aborted) return hold;
    const outcome = { TransferSuccess: !hold, ...(hold && { TransferError: hold.reason }) };
    for (const move of moves) this.note({ ...factsOf(direction, move, startedAtMs, !hold), ...outcome }, moves);
    return hold;
  }

  private async byPlugin(
    plugin: string,
    direction: Direction,
    moves: readonly UrlMove[],
    signal: AbortSignal,
  ): Promise<Hold | undefined> {
    const { scratch } = this.header;
    const { version, environment } = this.setupOf(plugin);
    const single = version === 1 ? moves[0] : undefined;
    const paths = pluginFilesIn(scratch.path);
    const isUpload = direction === "upload";
    const ends = single && (isUpload ? [single.path, single.url] : [single.url, single.path]);
    const words = ends ?? ["-infile", paths.orders, "-outfile", paths.results, ...(isUpload ? ["-upload"] : [])];
    const launch = launchBeside(this.header, {
      credentials: this.setup.credentials,
      input: "/dev/null",
      output: paths.printed,
      error: paths.printed,
      executable: plugin,
      arguments: [plugin, ...words],
      environment,
    });
    await filesOf(scratch).briefPlugin(scratch.path, single ? [] : ordersOf(moves, version, this.setup.pluginData));
    const startedAtMs = Date.now();
    const end = await this.plugins.run(this.run, launch, this.setup.pluginSeconds, signal);
    const report = await filesOf(scratch).debriefPlugin(scratch.path, single !== undefined);
    if (signal.aborted) return undefined;

    const known = single && { ...factsOf(direction, single, startedAtMs, !end.failure), TransferSuccess: !end.failure };
    const results = report.results.map((result) => ({ ...known, ...result, ...endOf("Plugin", end) }));
    const usual = { TransferProtocol: methodOf(moves[0]?.url ?? ""), TransferType: direction };
    for (const result of results) this.note({ ...usual, ...result }, moves);
    this.calls.push(callOf(plugin, moves, end, startedAtMs));
    return judge(basename(plugin), direction, moves, end, results, report.printed);
  }

  private note(result: AdRecord, moves: readonly UrlMove[]): void {
    this.results.push(withoutSecretsOf(result, moves));
  }
}

function methodOf(url: string): string {
  return schemeOf(url)?.toLowerCase() ?? "";
}

/** From version 4 of the protocol, the job's data for the plug-in has ads of its own. Before, each file's ad has it. */
function ordersOf(moves: readonly UrlMove[], version: number, data: AdRecord = {}): AdRecord[] {
  const named = (name: string): AdRecord | undefined => {
    const field = data[name.toLowerCase()];
    return field === undefined ? undefined : { [name]: field };
  };
  const fileAd = ({ url, path }: UrlMove): AdRecord => ({ Url: url, LocalFileName: path });
  if (version < 4)
    return moves.map((move) => ({
      ...fileAd(move),
      ...named("PluginData"),
      ...named(`${methodOf(move.url)}_PluginData`),
    }));
  const byMethod = [...new Set(moves.map(({ url }) => methodOf(url)))].flatMap((method) => {
    const ad = named(`${method}_PluginData`);
    return ad ? { Protocol: method, ...ad } : [];
  });
  return [named("PluginData") ?? [], byMethod, moves.map(fileAd)].flat();
}

function factsOf(direction: Direction, { url, path }: UrlMove, startedAtMs: number, isDone: boolean): AdRecord {
  // Root may be shut out of a sandbox on a network file system.
  const bytes = isDone ? (attempt(() => stat(path).size) ?? 0) : 0;
  return {
    TransferProtocol: methodOf(url),
    TransferType: direction,
    TransferUrl: url,
    TransferFileName: basename(path),
    TransferFileBytes: bytes,
    TransferTotalBytes: bytes,
    TransferStartTime: secondsOf(startedAtMs),
    TransferEndTime: secondsOf(Date.now()),
    ConnectionTimeSeconds: realField((Date.now() - startedAtMs) / 1000),
  };
}

function endOf(prefix: string, { exit }: PluginEnd): AdRecord {
  if (!exit) return {};
  return exit.kind === "code" ? { [`${prefix}ExitCode`]: exit.code } : { [`${prefix}ExitSignal`]: exit.signal };
}

function callOf(plugin: string, moves: readonly UrlMove[], end: PluginEnd, startedAtMs: number): AdRecord {
  const unfinished = end.subcode < 0 ? CallResult.notStarted : CallResult.timedOut;
  return {
    PluginBasename: basename(plugin),
    Schemes: [...new Set(moves.map(({ url }) => methodOf(url)))].join(","),
    Result: end.exit ? (end.failure ? CallResult.error : CallResult.success) : unfinished,
    DurationInSeconds: secondsOf(Date.now() - startedAtMs),
    ExitBySignal: end.exit?.kind === "signal",
    ...endOf("", end),
  };
}

/** Success needs the exit status 0, and a good result for each file. */
function judge(
  plugin: string,
  direction: Direction,
  moves: readonly UrlMove[],
  { failure, subcode }: PluginEnd,
  records: readonly AdRecord[],
  printed: string,
): Hold | undefined {
  const results = records.map((record) => verdictOf(ClassAd.fromRecord(record)));
  const failed = results.find(({ succeeded }) => !succeeded);
  const done = new Set(results.filter(({ succeeded }) => succeeded).map(({ url }) => url));
  // A plug-in may leave a URL out of its result or rewrite it, but two results for one URL stand for no other.
  const asked = new Set(moves.map(({ url }) => url));
  const unanswered =
    moves.filter(({ url }) => !done.has(url)).length - results.filter(({ url }) => !asked.has(url)).length;
  if (!failure && !failed && unanswered <= 0) return undefined;
  const move = moves.find(({ url }) => url === failed?.url) ?? moves.find(({ url }) => !done.has(url)) ?? moves[0];
  const how = failure ?? (failed ? "failed" : "gave no result for it");
  const said = moves.reduce((text, { url }) => withoutSecrets(text, url), failed?.error ?? printed);
  const problem = `The plug-in ${plugin} ${how}${said && `: ${said}`}`;
  return holdForUrl(direction, move?.url ?? "", { problem, subcode: subcode || REPORTED_FAILURE });
}

function verdictOf(ad: ClassAd): { readonly url: string; readonly succeeded: boolean; readonly error?: string } {
  const url = ad.string("TransferUrl") ?? "";
  // A plug-in may take any 2xx status for success.
  const status = ad.number("TransferHTTPStatusCode");
  if (status === 202) return { url, succeeded: false, error: "the server answered only 202 Accepted" };
  return { url, succeeded: ad.boolean("TransferSuccess") === true, error: ad.string("TransferError") };
}
