/** A test compares this with package.json. Importing that would put all of it into every command's bundle. */
export const KUNTUR_VERSION: string = "0.1.0";

/** The HTCondor release whose behaviour Kuntur follows. Tools compare it to learn which features they may use. */
export const CONDOR_VERSION = "25.7.2";

export const CONDOR_VERSION_BANNER = `$CondorVersion: ${CONDOR_VERSION} 2026-12-25 BuildID: Kuntur-${KUNTUR_VERSION} $`;

/** The machine's architecture as the `Arch` attribute spells it. */
export const ARCH: string =
  ({ x64: "X86_64", arm64: "aarch64", ppc64: "ppc64le" } as Record<string, string>)[process.arch] ?? process.arch;

export const CONDOR_PLATFORM_BANNER = `$CondorPlatform: ${ARCH}-Linux $`;
