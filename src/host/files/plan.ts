import { basename, isAbsolute, resolve } from "node:path";
import { UserError } from "../../base/errors.ts";
import type { FileAttribute } from "../../core/queue/file-attributes.ts";
import { ClassAd, evaluate, fromField, toNumber } from "../../languages/classad/index.ts";
import { expandMatchMacros } from "../../languages/submit/match-macros.ts";
import { parseRemaps } from "../../languages/submit/remaps.ts";
import { fileNameOf, isUrl, urlBelow, withoutSecrets } from "../urls/url.ts";
import type { Routing } from "./messages.ts";
import { DETECTED, STDERR_NAME, STDOUT_NAME } from "./names.ts";
import { landingName, OutputRoutes, trimmed } from "./output-routes.ts";
import { Quota } from "./quota.ts";
import type { RunFiles } from "./user-files.ts";

export interface Input {
  /** A path or a URL. */
  readonly path: string;
  /** Its name in the sandbox, or "" if it is a folder whose contents go there. */
  readonly name: string;
  /** Given for what must be a file. */
  readonly mode?: number;
}

export interface Output {
  /** As the agent knows it: as listed in the job, a standard stream's name, or `DETECTED`. */
  readonly source: string;
  /** The name under which it returns and is remapped, or "" if it is a folder whose contents return. */
  readonly name: string;
  readonly destination: string;
}

export interface StandardStream extends Output {
  readonly isStreamed: boolean;
}

/** What a run reads and writes at the access point. It follows from the job's ad alone. */
export class Plan {
  readonly iwd: string;
  /** Tells this job from those of other pools, whose runs may have the same names and share a folder with it. */
  readonly identity: string;
  readonly hasRunBefore: boolean;
  readonly routes: OutputRoutes;
  private readonly job: ClassAd;
  private readonly slot: ClassAd;
  private readonly outputFolder: string;
  private readonly keepsPaths: boolean;

  /** This and every method throws a `UserError` if the ad makes no sense. */
  constructor(private readonly files: RunFiles) {
    this.job = ClassAd.fromRecord(files.job);
    this.slot = ClassAd.fromRecord(files.slot ?? {});
    this.iwd = this.text("Iwd") ?? "";
    if (!isAbsolute(this.iwd)) throw badAd("the job's Iwd is not an absolute path", "set it with condor_qedit");
    this.identity = this.job.string(known("GlobalJobId")) ?? "";
    this.hasRunBefore = (this.job.number(known("JobRunCount")) ?? 0) > 1;
    this.keepsPaths = this.job.boolean(known("PreserveRelativePaths")) === true;
    const folder = this.text("OutputDestination") ?? this.text("OutputDirectory") ?? "";
    const destination = isUrl(folder) ? folder : undefined;
    this.outputFolder = resolve(this.iwd, destination ? "" : folder);
    const remaps = parseRemaps(this.text("TransferOutputRemaps") ?? "");
    this.routes = new OutputRoutes({
      remaps: remaps.map(([from, to]) => [trimmed(from), to]),
      destination,
      keepsPaths: this.keepsPaths,
      streams: [],
    });
  }

  executable(): Input | undefined {
    return this.singleInput("Cmd", "TransferExecutable", 0o755);
  }

  stdin(): Input | undefined {
    return this.singleInput("In", "TransferIn", 0o644);
  }

  /** From `transfer_plugins = a,b = FILE; c = FILE`. */
  plugins(): (Input & { readonly methods: string[] })[] {
    const entries = (this.text("TransferPlugins") ?? "").split(";").filter((entry) => entry.trim() !== "");
    return entries.map((entry) => {
      const [, methods, path] = /^([^=]+)=\s*(\S.*?)\s*$/s.exec(entry) ?? [];
      if (!methods || !path || isUrl(path)) {
        throw badAd(`"${withoutSecrets(entry.trim())}" names no plug-in`, "write transfer_plugins = METHOD=FILE");
      }
      const file = { path: resolve(this.iwd, path), name: basename(path), mode: 0o755 };
      return { ...file, methods: methods.split(",").map((method) => method.trim().toLowerCase()) };
    });
  }

  /** All of them, in the order in which they are sent. */
  inputs(): Input[] {
    const listed = (this.list("TransferInput") ?? []).map((path) =>
      isUrl(path)
        ? { path, name: nameForUrl(path) }
        : // `resolve` would drop a closing slash, and take `link/..` for `.`.
          { path: isAbsolute(path) ? path : `${this.iwd}/${path}`, name: landingName(path, this.keepsPaths) },
    );
    return [this.executable(), this.stdin(), ...this.plugins(), ...listed].filter((input) => input !== undefined);
  }

  /** The job's own limit comes before the site's. */
  quota(direction: "input" | "output"): Quota {
    const own = this.job.number(known(direction === "input" ? "MaxTransferInputMB" : "MaxTransferOutputMB"));
    const site = this.files.limitsMiB?.[direction];
    const mostMiB = own ?? (site === undefined ? undefined : toNumber(evaluate(fromField(site), this.job)));
    return new Quota(direction, mostMiB ?? -1);
  }

  /** Undefined if no output goes to a URL. */
  urlRouting(): Routing | undefined {
    const { routing } = this.routes;
    const streams = this.allStreams().filter(({ destination }) => isUrl(destination));
    if (streams.length === 0 && !routing.destination && !routing.remaps.some(([, to]) => isUrl(to))) return undefined;
    return { ...routing, streams: streams.map(({ source, destination }) => [source, destination]) };
  }

  /** Two streams that go to one file are one stream. */
  streams(): { readonly stdout?: StandardStream; readonly stderr?: StandardStream } {
    const stdout = this.stream("Out", STDOUT_NAME);
    const stderr = this.stream("Err", STDERR_NAME);
    if (!stdout || stdout.destination !== stderr?.destination) return { stdout, stderr };
    const both = { ...stdout, isStreamed: stdout.isStreamed || stderr.isStreamed };
    return { stdout: both, stderr: both };
  }

  /** Those that return to the access point. */
  distinctStreams(): StandardStream[] {
    return this.allStreams().filter(({ destination }) => !isUrl(destination));
  }

  checkpointFiles(): string[] | undefined {
    return this.list("TransferCheckpoint");
  }

  listedOutputs(): string[] | undefined {
    return this.list("TransferOutput");
  }

  failureOutputs(): string[] {
    return this.list("FailureFiles") ?? [];
  }

  /** All that may return, in the order in which it is published. */
  outputs(): Output[] {
    const sources = new Set([...(this.listedOutputs() ?? [DETECTED]), ...this.failureOutputs()]);
    const files = [...sources].map((source) => {
      const name = landingName(source, this.keepsPaths);
      return { source, name, destination: this.destinationOf(name) };
    });
    return [...files, ...this.distinctStreams()];
  }

  /** What goes to a URL never arrives here, so any place will do for it. */
  destinationOf(name: string): string {
    const target = this.routes.remapped(name);
    return resolve(this.outputFolder, isUrl(target) ? name : target);
  }

  private allStreams(): StandardStream[] {
    return [...new Set(Object.values(this.streams()))].filter((stream) => stream !== undefined);
  }

  private singleInput(attribute: FileAttribute, switchName: FileAttribute, mode: number): Input | undefined {
    const path = this.transferredPath(attribute, switchName);
    return path === undefined ? undefined : { path, name: isUrl(path) ? nameForUrl(path) : basename(path), mode };
  }

  private stream(attribute: "Out" | "Err", name: string): StandardStream | undefined {
    const path = this.transferredPath(attribute, `Transfer${attribute}`);
    if (path === undefined) return undefined;
    const destination = path === this.routes.routing.destination ? urlBelow(path, name) : path;
    return { source: name, name, destination, isStreamed: this.job.boolean(known(`Stream${attribute}`)) === true };
  }

  private transferredPath(attribute: FileAttribute, switchName: FileAttribute): string | undefined {
    const path = this.job.boolean(switchName) === false ? undefined : this.text(attribute);
    if (!path || path === "/dev/null") return undefined;
    return isUrl(path) ? path : resolve(this.iwd, path);
  }

  private list(attribute: FileAttribute): string[] | undefined {
    const names = this.text(attribute)?.split(",");
    return names && [...new Set(names.map((name) => name.trim()))].filter((name) => name !== "");
  }

  private text(attribute: FileAttribute): string | undefined {
    const written = this.job.string(attribute, this.slot);
    const text = written && expandMatchMacros(written, this.job, this.slot);
    if (text?.includes("\0")) throw badAd(`${attribute} has a NUL character in it`, "correct it with condor_qedit");
    return text;
  }
}

/** The manager may send no others. */
function known(attribute: FileAttribute): string {
  return attribute;
}

function nameForUrl(url: string): string {
  const name = fileNameOf(url);
  if (!/^\.{0,2}$/.test(name)) return name;
  throw badAd(`${withoutSecrets(url)} does not end in the name of a file`, "list each file by a URL of its own");
}

function badAd(problem: string, cure: string): UserError {
  return new UserError({ code: "bad-transfer", problem, cure });
}
