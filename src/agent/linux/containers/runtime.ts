/** A program that runs containers, and the way in which it has proved to work on this machine. */
export type Runtime = Apptainer | Engine;

interface Proven {
  readonly program: string;
  /** As the program prints it. */
  readonly version: string;
  /** A copy of the shim that every account can read. It is the first process in each container. */
  readonly host: string;
}

/** Singularity too. It runs with the job's account. */
export interface Apptainer extends Proven {
  readonly kind: "apptainer";
  readonly hidesProcesses: boolean;
  /** How it reads a .sif file, if it can. To mount one takes FUSE or a setuid installation. */
  readonly sif?: "mounted" | "unpacked";
}

/** It runs with the agent's account, and keeps one store of images for all jobs. */
export interface Engine extends Proven {
  readonly kind: "docker" | "podman";
  /** Its containers have cgroups of its own making, so the limits are its to set. */
  readonly makesCgroups: boolean;
  /** Marks the containers of this agent. */
  readonly label: string;
}

export function makesCgroups(runtime: Runtime | undefined): boolean {
  return runtime !== undefined && runtime.kind !== "apptainer" && runtime.makesCgroups;
}

/** Where the shim is mounted in a container. */
export const HOST_INSIDE = "/.kuntur-shim";

export interface Mount {
  readonly outside: string;
  readonly inside: string;
  readonly isReadOnly?: boolean;
}

/** What a runtime's command line says. The job's own command, variables and streams are no part of it. */
export interface Enclosure {
  readonly image: string;
  readonly mounts: readonly Mount[];
  /** A folder in the scratch folder, for the socket and the runtime's own files. */
  readonly meetingPlace: string;
  readonly gpus: readonly string[];
  /** What the site and the job add. */
  readonly options: readonly string[];
}

/** Every runtime reads the value as a line of CSV, so a quoted path may hold commas and colons. */
export function mountOptions({ host }: Runtime, mounts: readonly Mount[]): string[] {
  return [...mounts, { outside: host, inside: HOST_INSIDE, isReadOnly: true }].map((mount) => {
    const fields = [csvField(`source=${mount.outside}`), csvField(`destination=${mount.inside}`)];
    return `--mount=type=bind,${fields.join(",")}${mount.isReadOnly ? ",readonly" : ""}`;
  });
}

export function agentVariables(names: RegExp): string[] {
  return Object.entries(process.env).flatMap(([name, value]) => (names.test(name) ? `${name}=${value}` : []));
}

export function csvField(text: string): string {
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}
