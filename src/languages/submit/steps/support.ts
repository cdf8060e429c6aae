import { type Complaint, UserError } from "../../../base/errors.ts";
import type { AdRecord, Field } from "../../classad/index.ts";
import type { Job, Step } from "../job.ts";
import { booleanOf } from "../values.ts";
import { UNIVERSE } from "./universe.ts";

interface Gap {
  /** What Kuntur lacks, to follow "Kuntur does not". */
  readonly lacks: string;
  /** Refuse a job that would run wrongly without a word; only warn if it still does its work. */
  readonly response: "refuse" | "warn";
  /** Commands, each with the attribute that shows its use. Judging by attributes also catches `+Name` lines. */
  readonly signs: Readonly<Record<string, string>>;
  /** By default, any value but false, 0 and the empty string counts as use. */
  readonly isUsed?: (field: Field) => boolean;
}

/** What a submit file can ask for that the daemons do not act on. A row goes when its feature arrives. */
const GAPS: readonly Gap[] = [
  {
    lacks: "run jobs outside the vanilla, local and scheduler universes",
    response: "refuse",
    signs: { universe: "JobUniverse" },
    isUsed: (field) => field !== UNIVERSE.vanilla && field !== UNIVERSE.local && field !== UNIVERSE.scheduler,
  },
  refuse("publish inputs on a web server", { public_input_files: "PublicInputFiles" }),
  refuse("keep checkpoints anywhere but at the access point", { checkpoint_destination: "CheckpointDestination" }),
  refuse("skip jobs whose output is up to date", { skip_if_dataflow: "SkipIfDataflow" }),
  refuse("encrypt sandboxes or single files", {
    encrypt_execute_directory: "EncryptExecuteDirectory",
    encrypt_input_files: "EncryptInputFiles",
    encrypt_output_files: "EncryptOutputFiles",
  }),
  refuse("hand credentials to jobs", {
    use_oauth_services: "OAuthServicesNeeded",
    x509userproxy: "x509userproxy",
    scitokens_file: "ScitokensFile",
  }),
  refuse("change a job's working folder or group", {
    remote_initialdir: "RemoteIwd",
    primary_unix_group: "PrimaryUnixGroup",
  }),
  warn("act on it unless a machine's SINGULARITY_JOB says so; container_image works everywhere", {
    "MY.SingularityImage": "SingularityImage",
  }),
  warn("publish a container's ports", { container_service_names: "ContainerServiceNames" }),
  warn("erase what a job printed before its checkpoint", {
    erase_output_and_error_on_restart: "EraseOutputAndErrorOnRestart",
  }),
  warn("send e-mail", { notification: "JobNotification" }),
  warn("space out job starts", { next_job_start_delay: "NextJobStartDelay" }),
  warn("stream input, which is copied when the job starts", { stream_input: "StreamIn" }),
  warn("serve condor_chirp", { want_io_proxy: "WantIOProxy" }),
  warn("record these details of a run", {
    job_machine_attrs: "JobMachineAttrs",
    match_list_length: "LastMatchListLength",
    job_ad_information_attrs: "JobAdInformationAttrs",
    ulog_execute_attrs: "UserLogExecuteEventAttrs",
    submit_event_notes_attrs: "SubmitEventNotesAttrs",
    manifest: "ManifestDesired",
    manifest_dir: "ManifestDir",
    starter_debug: "JobStarterDebug",
    starter_log: "JobStarterLog",
  }),
];

function refuse(lacks: string, signs: Gap["signs"]): Gap {
  return { lacks, response: "refuse", signs };
}

function warn(lacks: string, signs: Gap["signs"]): Gap {
  return { lacks, response: "warn", signs };
}

export const supportSteps: readonly Step[] = [
  ...GAPS.flatMap((gap) => Object.entries(gap.signs).map(([command, attribute]) => gapStep(gap, command, attribute))),
  checkCredentialFlags,
  checkSpooling,
];

const GAPS_BY_ATTRIBUTE = new Map(
  GAPS.flatMap((gap) =>
    Object.entries(gap.signs).map(([command, attribute]) => [attribute.toLowerCase(), { gap, command }] as const),
  ),
);

/** For attributes that another program has made of a description. Throws a refusal, or returns the warnings. */
export function gapsIn(record: AdRecord): string[] {
  return Object.entries(record).flatMap(([attribute, field]) => {
    const { gap, command = "" } = GAPS_BY_ATTRIBUTE.get(attribute.toLowerCase()) ?? {};
    if (!gap || !(gap.isUsed ?? Boolean)(field) || (typeof field === "object" && field.expr === "undefined")) return [];
    if (gap.response === "refuse") throw new UserError(refusal(command, gap.lacks));
    return `${command} is ignored: Kuntur does not ${gap.lacks}`;
  });
}

function gapStep({ lacks, response, isUsed = Boolean }: Gap, command: string, attribute: string): Step {
  return (job) => {
    if (job.options.purpose !== "run") return;
    const field = job.get(attribute);
    if (field === undefined || !isUsed(field)) return;
    const at = job.positionOf(command, attribute, `MY.${attribute}`);
    if (response === "refuse") throw new UserError({ ...refusal(command, lacks), at });
    job.warn({ code: `not acted on: ${lacks}`, problem: `${command} is ignored: Kuntur does not ${lacks}`, at });
  };
}

/** These two find their file by convention, so they leave no attribute to judge by. */
function checkCredentialFlags(job: Job): void {
  for (const command of ["use_x509userproxy", "use_scitokens"]) {
    const setting = job.command(command);
    if (setting && !/^auto$/i.test(setting.text) && booleanOf(setting) && job.options.purpose === "run") {
      throw new UserError({ ...refusal(command, "hand credentials to jobs"), at: setting.at });
    }
  }
}

function checkSpooling(job: Job): void {
  const setting = job.command("copy_to_spool");
  if (!setting || !booleanOf(setting) || job.options.purpose !== "run") return;
  const problem = "copy_to_spool is ignored: the executable is read when each job starts";
  job.warn({ code: "not acted on: spooling", problem, cure: "leave it in place until the jobs end", at: setting.at });
}

function refusal(command: string, lacks: string): Complaint {
  return {
    code: "unsupported-command",
    problem: `Kuntur does not ${lacks}, which ${command} asks for`,
    cure: `change or remove ${command}; the job would not run as it is described`,
  };
}
