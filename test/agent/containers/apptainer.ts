import { execFileSync, spawnSync } from "node:child_process";
import { chmodSync, copyFileSync, mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { helperPathOf } from "../../../src/agent/linux/containers/commands.ts";
import { findProgram } from "../../../src/agent/linux/discovery.ts";

export const APPTAINER = findProgram("apptainer", process.env.PATH ?? "") ?? "";
const BUSYBOX = findProgram("busybox", process.env.PATH ?? "") ?? "";
const isStatic = BUSYBOX !== "" && spawnSync("ldd", [BUSYBOX]).status !== 0;

export const hasApptainer = APPTAINER !== "" && isStatic;
/** Makes an unpacked image of BusyBox in the folder, and a .sif file of that. */
export function buildImages(folder: string): { unpacked: string; sif: string } {
  chmodSync(folder, 0o755);
  const [unpacked, sif] = [join(folder, "busybox"), join(folder, "busybox.sif")];
  for (const name of ["bin", "dev", "etc", "proc", "sys", "tmp", "var/tmp", ".singularity.d/env"])
    mkdirSync(join(unpacked, name), { recursive: true });
  copyFileSync(BUSYBOX, join(unpacked, "bin/busybox"));
  for (const name of ["sh", "cat", "id", "sleep", "env"]) symlinkSync("busybox", join(unpacked, "bin", name));
  writeFileSync(join(unpacked, "etc/image"), "busybox\n");
  // Apptainer adds the job's account only to an image that has this.
  writeFileSync(join(unpacked, "etc/passwd"), "");
  writeFileSync(join(unpacked, ".singularity.d/env/10-own.sh"), "export FROM_IMAGE=yes\n");
  // As Debian's does with PATH.
  writeFileSync(join(unpacked, "etc/profile"), "FROM_IMAGE=replaced\n");
  // Apptainer passes variables in only to an image that has this.
  writeFileSync(join(unpacked, ".singularity.d/env/99-base.sh"), "");
  writeFileSync(join(unpacked, ".singularity.d/runscript"), '#!/bin/sh\necho "run script: $*"\n', { mode: 0o755 });
  const env = { PATH: helperPathOf(APPTAINER), TMPDIR: folder };
  execFileSync(APPTAINER, ["--silent", "build", "--disable-cache", sif, unpacked], { env });
  return { unpacked, sif };
}
