import type { ClassAd } from "../../languages/classad/index.ts";

/** The clauses that condor_submit adds for an image, and what a machine that fails one lacks. */
const NEEDS = new Map([
  ["TARGET.HasContainer", "container runtime (Apptainer, Podman or Docker)"],
  ["TARGET.HasDocker", "Docker or Podman, which the docker universe needs"],
  ["TARGET.HasSIF", "Apptainer that can run .sif files"],
  ["TARGET.HasSandboxImage", "Apptainer, which an unpacked image needs"],
  ["TARGET.HasDockerURL", "runtime for docker:// images"],
]);

/** Words the slot's lack of a container runtime, if that is among the job's unmet clauses. */
export function runtimeLack(clauses: readonly string[], slot: ClassAd): { reason: string; advice: string } | undefined {
  const need = clauses.map((clause) => NEEDS.get(clause)).find(Boolean);
  if (!need) return undefined;
  if (slot.boolean("ContainerRuntimesPending")) {
    return { reason: "the machine is still testing its container runtimes", advice: "ask again in a moment" };
  }
  const faults = ["SingularityOfflineReason", "DockerOfflineReason"].flatMap((name) => slot.string(name) ?? []);
  return {
    reason: `the machine has no working ${need}${faults.length > 0 ? ` [${faults.join("; ")}]` : ""}`,
    advice: `ask the pool's administrator to ${faults.length > 0 ? "mend" : "install"} one and run condor_reconfig`,
  };
}
