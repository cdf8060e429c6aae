import { basename, dirname, isAbsolute, normalize, resolve } from "node:path";
import { UserError } from "../../base/errors.ts";
import { ClassAd } from "../../languages/classad/index.ts";
import { expandMatchMacros } from "../../languages/submit/match-macros.ts";
import { parseRemaps } from "../../languages/submit/remaps.ts";
import { DETECTED, STDERR_NAME, STDOUT_NAME } from "./names.ts";
import type { RunFiles } from "./user-files.ts";

const URL_START = /^[a-z][a-z\d+.-]*:\/\//i;

export interface Input {
  readonly path: string;
  /** Its name in the sandbox, or "" if it is a folder whose contents go there. */
  readonly name: string;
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
  private readonly job: ClassAd;
  private readonly slot: ClassAd;
  private readonly outputFolder: string;
  private readonly remaps: ReadonlyMap<string, string>;

  /** This and every method throws a `UserError` if the ad makes no sense. */
  constructor(files: RunFiles) {
    this.job = ClassAd.fromRecord(files.job);
    this.slot = ClassAd.fromRecord(files.slot ?? {});
    this.iwd = this.text("Iwd") ?? "";
    if (!isAbsolute(this.iwd)) throw badAd("the job's Iwd is not an absolute path", "set it with condor_qedit");
    this.identity = this.job.string("GlobalJobId") ?? "";
    this.hasRunBefore = (this.job.number("JobRunCount") ?? 0) > 1;
    const outputFolder = this.text("OutputDestination") ?? this.text("OutputDirectory") ?? "";
    this.outputFolder = resolve(this.iwd, local(outputFolder));
    const remaps = parseRemaps(this.text("TransferOutputRemaps") ?? "");
    this.remaps = new Map(remaps.map(([from, to]) => [trimmed(from), local(to)] as const).reverse());
  }

  executable(): Input | undefined {
    return this.singleInput("Cmd", "TransferExecutable");
  }

  stdin(): Input | undefined {
    return this.singleInput("In", "TransferIn");
  }

  listedInputs(): Input[] {
    return (this.list("TransferInput") ?? []).map((listed) => ({
      // `resolve` would drop a closing slash, and take `link/..` for `.`.
      path: isAbsolute(local(listed)) ? listed : `${this.iwd}/${listed}`,
      name: this.landingName(listed),
    }));
  }

  /** Two streams that go to one file are one stream. */
  streams(): { readonly stdout?: StandardStream; readonly stderr?: StandardStream } {
    const stdout = this.stream("Out", STDOUT_NAME);
    const stderr = this.stream("Err", STDERR_NAME);
    if (!stdout || stdout.destination !== stderr?.destination) return { stdout, stderr };
    const both = { ...stdout, isStreamed: stdout.isStreamed || stderr.isStreamed };
    return { stdout: both, stderr: both };
  }

  distinctStreams(): StandardStream[] {
    return [...new Set(Object.values(this.streams()))].filter((stream) => stream !== undefined);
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
      const name = this.landingName(source);
      return { source, name, destination: this.destinationOf(name) };
    });
    return [...files, ...this.distinctStreams()];
  }

  destinationOf(name: string): string {
    return resolve(this.outputFolder, this.remapped(name));
  }

  isRemapped(name: string): boolean {
    return this.remaps.has(name);
  }

  /** The remap of a folder moves all that is in it. */
  private remapped(name: string): string {
    const exact = this.remaps.get(name);
    if (exact !== undefined || !name.includes("/")) return exact ?? name;
    return `${this.remapped(dirname(name))}/${basename(name)}`;
  }

  private landingName(listed: string): string {
    const keepsPath = this.job.boolean("PreserveRelativePaths") && !isAbsolute(listed);
    const name = keepsPath && !listed.split("/").includes("..") ? trimmed(listed) : listed.split("/").at(-1);
    return name === undefined || name === "." || name === ".." ? "" : name;
  }

  private singleInput(attribute: string, switchName: string): Input | undefined {
    const path = this.transferredPath(attribute, switchName);
    return path === undefined ? undefined : { path, name: basename(path) };
  }

  private stream(attribute: "Out" | "Err", name: string): StandardStream | undefined {
    const destination = this.transferredPath(attribute, `Transfer${attribute}`);
    if (destination === undefined) return undefined;
    return { source: name, name, destination, isStreamed: this.job.boolean(`Stream${attribute}`) === true };
  }

  private transferredPath(attribute: string, switchName: string): string | undefined {
    const path = this.job.boolean(switchName) === false ? undefined : this.text(attribute);
    return path && path !== "/dev/null" ? resolve(this.iwd, local(path)) : undefined;
  }

  private list(attribute: string): string[] | undefined {
    const names = this.text(attribute)?.split(",");
    return names && [...new Set(names.map((name) => name.trim()))].filter((name) => name !== "");
  }

  private text(attribute: string): string | undefined {
    const written = this.job.string(attribute, this.slot);
    const text = written && expandMatchMacros(written, this.job, this.slot);
    if (text?.includes("\0")) throw badAd(`${attribute} has a NUL character in it`, "correct it with condor_qedit");
    return text;
  }
}

function trimmed(path: string): string {
  return normalize(path).replace(/\/$/, "");
}

function local(path: string): string {
  if (!URL_START.test(path)) return path;
  throw badAd(`${path} is a URL, and Kuntur transfers only files`, "let the job itself fetch or send it");
}

function badAd(problem: string, cure: string): UserError {
  return new UserError({ code: "bad-transfer", problem, cure });
}
