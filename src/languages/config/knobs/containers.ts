import { acted, harmless, type Topic } from "./knob.ts";

export const CONTAINERS: Topic = {
  title: "Containers",
  role: "agent",
  knobs: [
    acted("KUNTUR_CONTAINER_RUNTIMES", "list", "The runtimes to test, in order of preference; empty for none", {
      default: "apptainer, docker, podman",
    }),
    acted("KUNTUR_CONTAINER_TEST_TIMEOUT", "integer", "Seconds for each step of a runtime's test", { default: "60" }),
    acted("USE_DEFAULT_CONTAINER", "slot expression", "Which jobs without an image run in the default one"),
    acted("DEFAULT_CONTAINER_IMAGE", "text", "That image"),
    acted("SINGULARITY", "path", "Apptainer or Singularity, in place of the one on the agent's PATH"),
    acted("SINGULARITY_JOB", "slot expression", "Which jobs must run under Apptainer"),
    acted("SINGULARITY_IMAGE_EXPR", "slot expression", "The image of such a job", { default: "SingularityImage" }),
    acted("SINGULARITY_TARGET_DIR", "text", "Where the job's folder is mounted, whatever the job asks"),
    acted("SINGULARITY_BIND_EXPR", "text", "More mounts, as a list or an expression", { default: "SingularityBind" }),
    acted("SINGULARITY_EXTRA_ARGUMENTS", "text", "More options for apptainer exec, as words or an expression"),
    acted("SINGULARITY_VERBOSITY", "text", "Options that go before exec", { default: "-s" }),
    acted("SINGULARITY_USE_PID_NAMESPACES", "text", "Whether a container hides other processes: true, false or auto", {
      default: "auto",
    }),
    acted("SINGULARITY_ADD_ROCM_FLAG", "boolean", "Gives a job with GPUs --rocm in place of --nv"),
    acted("SINGULARITY_ALLOWED_JOB_ENV_VARS", "list", "More of the job's variables for Apptainer itself to see"),
    harmless("SINGULARITY_RUN_TEST_BEFORE_JOB", "boolean", "Kuntur always tells a runtime's failure from the job's"),
    harmless("SINGULARITY_USE_LAUNCHER", "boolean", "The shim always starts the job inside its container"),
    acted("DOCKER", "path", "Docker's client", { default: "/usr/bin/docker" }),
    acted("PODMAN", "path", "Podman, to which the DOCKER knobs apply too", { default: "/usr/bin/podman" }),
    acted("DOCKER_EXTRA_ARGUMENTS", "text", "More options for docker run"),
    acted("DOCKER_VOLUMES", "list", "Names of folders that containers may get"),
    acted("DOCKER_VOLUME_DIR_<Name>", "text", "SOURCE[:TARGET[:ro]]; with _MOUNT_IF appended, which jobs get it"),
    acted("DOCKER_MOUNT_VOLUMES", "list", "The volumes that every container gets"),
    acted("DOCKER_NETWORKS", "list", "Networks that a job may ask for besides host, none and bridge"),
    acted("DOCKER_SHM_SIZE", "slot expression", "Bytes of /dev/shm"),
    acted("DOCKER_DROP_ALL_CAPABILITIES", "slot expression", "If false, a container keeps Docker's capabilities", {
      default: "true",
    }),
    harmless("DOCKER_RUN_UNDER_INIT", "boolean", "The shim is always a container's first process"),
    harmless("DOCKER_LOG_DRIVER_NONE", "boolean", "A job's output never passes through Docker"),
  ],
};
