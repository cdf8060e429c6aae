import { toBytes } from "../../../languages/classad/index.ts";

const STREAM_PLACES = { shared: 1, sandbox: 2 };

/** Everything that a shim needs to start a job. No text may hold a NUL. */
export interface Launch {
  /** 0 for no lease. */
  readonly leaseSeconds: number;
  readonly mark: number;
  /** Absent if the job runs as the agent does. */
  readonly credentials?: Credentials;
  readonly niceness: number;
  readonly umask: number;
  /** Negative for as much as the machine allows. */
  readonly coreBytes: number;
  /** 0 for as much as the machine allows. */
  readonly stackBytes: number;
  /** Absent or 0 to keep the agent's limit. */
  readonly openFiles?: number;
  /** With this, the files of output and error are put back at the end if they have been deleted or replaced. */
  readonly streams?: keyof typeof STREAM_PLACES;
  readonly privateFolders?: PrivateFolders;
  /** The standard streams carry on in what their files have, as after a checkpoint. */
  readonly keepsOutput?: boolean;
  /** The working folder, to which the next four may be relative. */
  readonly folder: string;
  readonly input: string;
  readonly output: string;
  readonly error: string;
  readonly executable: string;
  /** The first is the program's name. */
  readonly arguments: readonly string[];
  /** Each is `NAME=VALUE`. */
  readonly environment: readonly string[];
  readonly cgroup?: CgroupAccess;
  /** A program that starts the job, and that `arguments` or the container's command begin with. */
  readonly wrapper?: { readonly program: string; readonly errorFile: string };
  /** With this, the executable, arguments and environment apply inside. The streams are opened outside. */
  readonly container?: ContainerLaunch;
}

export interface PrivateFolders {
  /** A folder that the shim makes, to hold their content. That of `/dev/shm` is in memory. */
  readonly backing: string;
  /** Each comes after those that it lies in. */
  readonly folders: readonly string[];
  /** Those of them that the job does not start without. */
  readonly required: readonly string[];
  readonly forbidsSetuid: boolean;
  /** Where one of these paths leads through such a folder, the machine's entry shows in the job's. */
  readonly kept: readonly string[];
  /** Paths that it finds only if they lie in something that its account owns. */
  readonly mentioned: readonly string[];
}

export interface ContainerLaunch {
  /** It must run `kuntur-shim host MEETING_PLACE` in the container. */
  readonly command: readonly string[];
  /** Run if that command did not end well. */
  readonly removal?: readonly string[];
  /** Of those two commands. */
  readonly environment: readonly string[];
  /** Fetches the image first, with variables that the container must not get. */
  readonly pull?: { readonly command: readonly string[]; readonly environment: readonly string[] };
  /** They run with the agent's account, not the job's. */
  readonly runsAsAgent?: boolean;
  /** The runtime gives the container a cgroup with a memory limit. */
  readonly limitsMemory?: boolean;
  /** The job starts only if both paths of each lead to the same file. One in the meeting place is made first. */
  readonly mounts: readonly { readonly outside: string; readonly inside: string }[];
  /** A folder that the shim makes, and that has the same path inside. */
  readonly meetingPlace: string;
  /** The working folder inside. */
  readonly folder: string;
}

/** How to put a job in a cgroup, and to learn that the kernel has killed for lack of memory there. */
export interface CgroupAccess {
  /** In v2 a process can be born in its cgroup, which spares it a wait of milliseconds. Empty in v1. */
  readonly birthplace: string;
  /** Otherwise it joins by writing to each of these. */
  readonly memberFiles: readonly string[];
  readonly killCountFile: string;
}

export interface Credentials {
  readonly uid: number;
  readonly gid: number;
  readonly groups: readonly number[];
  /** The job gets copies of `/etc/passwd` and `/etc/group` that have its account under this name. */
  readonly guestName?: string;
}

/** The message that native/shim/launch.c reads, with one character for each byte. */
export function encodeLaunch(name: string, launch: Launch): string {
  const { credentials, cgroup, wrapper, container } = launch;
  const fields = [
    name,
    wholeNumber(launch.leaseSeconds * 1000),
    launch.mark,
    credentials?.uid ?? -1,
    credentials?.gid ?? -1,
    launch.niceness,
    launch.umask,
    launch.coreBytes < 0 ? -1 : wholeNumber(launch.coreBytes),
    wholeNumber(launch.stackBytes),
    launch.openFiles ?? 0,
    launch.keepsOutput ? 1 : 0,
    launch.streams ? STREAM_PLACES[launch.streams] : 0,
    credentials?.guestName ?? "",
    launch.folder,
    launch.input,
    launch.output,
    launch.error,
    launch.executable,
  ];
  const lists = [credentials?.groups ?? [], launch.arguments, launch.environment].map(encodeList);
  const access = `${cgroup?.birthplace ?? ""}\0${cgroup?.killCountFile ?? ""}\0${encodeList(cgroup?.memberFiles ?? [])}`;
  const wrapping = `${wrapper?.program ?? ""}\0${wrapper?.errorFile ?? ""}\0`;
  const enclosure = container ? encodeContainer(container) : NO_CONTAINER;
  const mounts = launch.privateFolders ? encodeFolders(launch.privateFolders) : NO_FOLDERS;
  const body = toBytes(`${fields.join("\0")}\0${lists.join("")}${access}${wrapping}${mounts}${enclosure}`);
  return body.length.toString(16).padStart(8, "0") + body;
}

const NO_FOLDERS = encodeFolders({
  backing: "",
  folders: [],
  required: [],
  forbidsSetuid: false,
  kept: [],
  mentioned: [],
});

function encodeFolders({ backing, forbidsSetuid, folders, required, kept, mentioned }: PrivateFolders): string {
  return `${backing}\0${forbidsSetuid ? 1 : 0}\0${[folders, required, kept, mentioned].map(encodeList).join("")}`;
}

const NO_CONTAINER = encodeContainer({ command: [], environment: [], mounts: [], meetingPlace: "", folder: "" });

function encodeContainer(container: ContainerLaunch): string {
  const { command, removal = [], environment, pull, meetingPlace, folder, runsAsAgent, limitsMemory } = container;
  const mounts = container.mounts.flatMap(({ outside, inside }) => [outside, inside]);
  const lists = [command, removal, environment, pull?.command ?? [], pull?.environment ?? [], mounts]
    .map(encodeList)
    .join("");
  return `${lists}${[meetingPlace, folder, runsAsAgent ? 1 : 0, limitsMemory ? 1 : 0].join("\0")}\0`;
}

function encodeList(items: readonly (string | number)[]): string {
  return items.length === 0 ? "0\0" : `${items.length}\0${items.join("\0")}\0`;
}

/** A number that prints as plain digits, and to which the shim can add without overflow. */
export function wholeNumber(value: number): number {
  return value > 0 ? Math.min(Math.ceil(value), Number.MAX_SAFE_INTEGER) : 0;
}
