// Decides, as a run begins, which program moves each kind of URL and in what environment.
import { resolve } from "node:path";
import { HoldCode } from "../../core/queue/outcome.ts";
import { BUILT_IN_METHODS } from "../../core/slots/transfer-methods.ts";
import type { Pending } from "../../transfer/sandbox-files.ts";
import { holdingMistakes } from "./failures.ts";
import { buildEnvironment } from "./launch-plan.ts";
import type { PluginSetup, UrlSetup } from "./run-record.ts";
import type { Placement } from "./settings.ts";
import { pluginNameOf, type SitePlugin } from "./site-plugins.ts";

type Variable = readonly [name: string, value: string];

const DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin";
const PROXY_VARIABLES = ["http_proxy", "https_proxy", "all_proxy", "no_proxy"];
/** Of the job's variables, those that Kuntur sets to say where things are. */
const RUN_FACTS = /^(_CONDOR_(SCRATCH_DIR|JOB_AD|MACHINE_AD|CREDS)|X509_USER_PROXY|BEARER_TOKEN_FILE|TMPDIR)$/;
/** The daemons' own settings may hold the pool's secrets, and the job's account can read a plug-in's environment. */
const DAEMON_ONLY = /^(_CONDOR_|_?KUNTUR_|PG[A-Z]+$|BEARER_TOKEN|X509_USER_|SLURM_JWT$)/i;
/** A job's own plug-in is its owner's code, so it learns only how to find programs, certificates and the way out. */
const HARMLESS =
  /^(PATH|LD_LIBRARY_PATH|PYTHON(PATH|HOME)|PERL5LIB|LANG|LC_\w+|TZ|CONDOR_CONFIG|SSL_CERT_(FILE|DIR)|X509_CERT_DIR|(https?|all|no)_proxy)$/i;

export function urlSetupOf(
  { job, slot, settings, identity }: Placement,
  scratch: string,
  sitePlugins: ReadonlyMap<string, SitePlugin>,
  ownPlugins: Pending["plugins"],
): UrlSetup {
  const { areEnabled, allowsOwnPlugins, signsS3, pluginSeconds, ...terms } = settings.urls;
  const { home } = identity.account;
  const surroundings = { slot, settings, home, scratch, workingFolder: scratch };
  const jobs = holdingMistakes(HoldCode.failedToCreateProcess, () => buildEnvironment(job, surroundings)).map(
    (entry): Variable => [entry.slice(0, entry.indexOf("=")), entry.slice(entry.indexOf("=") + 1)],
  );
  const own = (allowsOwnPlugins ? ownPlugins : []).map(([method, name]): [string, SitePlugin] => [
    method,
    { path: `${scratch}/${name}`, name: pluginNameOf(name), version: 2 },
  ]);
  const daemons = Object.entries(process.env).flatMap(([name, value]): Variable[] =>
    value === undefined || DAEMON_ONLY.test(name) ? [] : [[name, value]],
  );
  const setupOf = ({ path, name, version }: SitePlugin, inherited: Variable[]): [string, PluginSetup] => {
    const given = jobs.filter(
      ([variable]) => RUN_FACTS.test(variable) || variable.toUpperCase().startsWith(`${name}_`),
    );
    const variables = new Map<string, string>([["PATH", DEFAULT_PATH], ...inherited, ["HOME", home], ...given]);
    const entries = Array.from(variables, ([variable, value]) => `${variable}=${value}`);
    return [path, { version, environment: entries.filter((entry) => !entry.includes("\0")) }];
  };
  const harmless = daemons.filter(
    ([name, value]) => HARMLESS.test(name) && !(/_proxy$/i.test(name) && value.includes("@")),
  );
  const variables = new Map(jobs);
  const authorities = variables.get("SSL_CERT_FILE") || process.env.SSL_CERT_FILE;
  const methods = [...sitePlugins, ...own].map(([method, { path }]) => [method, path] as const);
  const data = job.toRecord(job.names().filter((name) => /(^|_)PluginData$/i.test(name)));
  return {
    methods: areEnabled ? [...BUILT_IN_METHODS.map((method) => [method, null] as const), ...methods] : [],
    terms: {
      ...terms,
      authorities: authorities ? resolve(scratch, authorities) : undefined,
      tokens: variables.get("_CONDOR_CREDS"),
      proxies: Object.fromEntries(
        PROXY_VARIABLES.map((name) => [name, process.env[name] ?? process.env[name.toUpperCase()]]),
      ),
    },
    // A job without keys may have a plug-in for S3.
    signsS3: signsS3 && (job.has("EC2AccessKeyId") || !methods.some(([method]) => method === "s3" || method === "gs")),
    pluginSeconds,
    credentials: identity.credentials,
    environment: [],
    plugins: Object.fromEntries([
      ...Array.from(new Set(sitePlugins.values()), (plugin) => setupOf(plugin, daemons)),
      ...own.map(([, plugin]) => setupOf(plugin, harmless)),
    ]),
    pluginData: Object.fromEntries(Object.entries(data).map(([name, field]) => [name.toLowerCase(), field])),
    job: {
      JobClusterId: job.number("ClusterId") ?? 0,
      JobProcId: job.number("ProcId") ?? 0,
      JobOwner: job.string("Owner") ?? "",
    },
  };
}
