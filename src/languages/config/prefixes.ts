interface Helper {
  /** The subsystem that does its work. */
  readonly reader: string;
  /** The knobs that it reads in HTCondor. Others, such as `STARTER.LOG`, must not change the reader. */
  readonly knobs: RegExp;
}

/** The processes that HTCondor starts for each job, by their prefixes in lower case. */
const HELPERS: Readonly<Record<string, Helper>> = {
  starter: {
    reader: "STARTD",
    knobs:
      /^(USER_JOB_WRAPPER$|MOUNT_|CGROUP_|BASE_CGROUP$|DISABLE_SWAP_|SINGULARITY|DOCKER|STARTER_|ENABLE_URL_TRANSFERS$|FILETRANSFER_PLUGINS$|MAX_FILE_TRANSFER_|\w*SLOT[\d_]*_USER$|\w*DEFAULT_CONTAINER|JOB_RENICE_)/i,
  },
  shadow: { reader: "SCHEDD", knobs: /^MAX_TRANSFER_/i },
};

/** The prefix, in lower case and with its dot, that comes before the subsystem's own for these knobs. */
export function helperOf(subsystem: string): { prefix: string; knobs: RegExp } | undefined {
  const [name, helper] = Object.entries(HELPERS).find(([, { reader }]) => reader === subsystem.toUpperCase()) ?? [];
  return helper && { prefix: `${name}.`, knobs: helper.knobs };
}

/** Whether a name such as `STARTER.USER_JOB_WRAPPER` is read. */
export function isReadForHelper(fullName: string): boolean {
  const [prefix = "", name = ""] = fullName.toLowerCase().split(".");
  return Object.hasOwn(HELPERS, prefix) && HELPERS[prefix]?.knobs.test(name) === true;
}
