import { ClassAd, encodeBytes, printExpr } from "../../../src/languages/classad/index.ts";
import { configFromText } from "../../../src/languages/config/index.ts";
import {
  type DescriptionText,
  draftClusters,
  readDescription,
  type SubmitFiles,
  type SubmitOptions,
} from "../../../src/languages/submit/index.ts";

export interface Setup extends Partial<Omit<DescriptionText, "source">>, Partial<SubmitOptions> {
  /** Contents by path below /home/ana. A path that holds "locked" may be neither read nor written. */
  readonly files?: Record<string, string>;
  readonly config?: string;
  readonly draft?: typeof draftClusters;
  readonly firstId?: number;
  readonly environment?: Record<string, string>;
}

const HOME = "/home/ana";
const SITE = "ARCH = X86_64\nOPSYS = LINUX\nFILESYSTEM_DOMAIN = lab.test\n";

function filesOf(contents: Map<string, string>): SubmitFiles {
  const below = (folder: string) => [...contents.keys()].filter((path) => path.startsWith(folder.replace(/\/?$/, "/")));
  const kindOf = (path: string) => (contents.has(path) ? "file" : below(path).length > 0 ? "folder" : undefined);
  const sizeKiB = (path: string) => Math.ceil((contents.get(path)?.length ?? 0) / 1024);
  return {
    kindOf,
    allows: (path) => kindOf(path) !== undefined && !path.includes("locked"),
    sizeKiB: (path) => [path, ...below(path)].reduce((sum, file) => sum + sizeKiB(file), 0),
    head: (path) => contents.get(path) ?? "",
    list: (folder) => [...new Set(below(folder).map((path) => path.slice(folder.length).match(/[^/]+/)?.[0] ?? ""))],
  };
}

/** Submits `text` below a line that sets the executable, so its own lines count from 2. Cluster ids start at 7. */
export function submit(text: string, setup: Setup = {}) {
  const named = Object.entries({ "run.sh": "#!/bin/sh\n", ...setup.files });
  const contents = new Map(named.map(([name, content]) => [`${HOME}/${name}`, content]));
  const submitter = {
    account: "ana",
    uid: 1000,
    folder: HOME,
    environment: setup.environment ?? {},
    nowSeconds: 1_700_000_000,
    config: configFromText(SITE + (setup.config ?? "")),
    files: filesOf(contents),
    random: Math.random,
  };
  const host = {
    read: (path: string) =>
      contents.has(`${HOME}/${path}`) ? encodeBytes(contents.get(`${HOME}/${path}`) ?? "") : undefined,
    run: (commandLine: string) => Buffer.from(commandLine.split(" ").slice(1).join("\n")),
    write: () => {},
  };
  const source = { file: "job.sub", text: `executable = run.sh\n${text}` };
  const limit = { jobs: 20_000, name: "the limit" };
  const description = readDescription({ source, submitFile: "job.sub", limit, ...setup }, submitter, host);
  const ids = description.clusters.map((_, index) => (setup.firstId ?? 7) + index);
  const { clusters, warnings } = (setup.draft ?? draftClusters)(description, ids, submitter, {
    purpose: "preview",
    ...setup,
  });
  const ads = clusters.flatMap(({ template, jobs }) => {
    const parent = ClassAd.fromRecord(template);
    return jobs.map((job) => ClassAd.fromRecord(job, parent));
  });
  return { clusters, warnings, ads, column: (name: string) => ads.map((ad) => ad.evaluate(name)) };
}

/** The attributes of one job with these commands, as `condor_q -long` prints them. */
export function printedJob(commands: string, setup?: Setup): Record<string, string> {
  const [ad] = submit(`${commands}\nqueue`, setup).ads;
  return Object.fromEntries(Array.from(ad.entries(), ([name, expr]) => [name, printExpr(expr)]));
}
