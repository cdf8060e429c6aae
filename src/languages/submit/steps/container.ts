import { type Job, type Setting, textOf } from "../job.ts";
import { baseName, schemeOf } from "../paths.ts";
import { badValue, booleanOf, integerOf, unquoted, wordList } from "../values.ts";
import { hasImage } from "./universe.ts";

const REGISTRY_SCHEMES = ["docker", "oras"];
const HIGHEST_PORT = 65535;

export function setContainer(job: Job): void {
  if (!hasImage(job)) return;
  const image = imageOf(job);
  if (image !== undefined) setImage(job, image);
  else if (job.get("WantContainer")) job.set("WantDockerImage", true);
  const services = job.command("container_service_names", "ContainerServiceNames");
  if (services) setServices(job, services);
}

/** The image, if it has to travel with the job's input files. */
export function imageToTransfer(job: Job): string | undefined {
  const source = textOf(job, "ContainerImageSource");
  return source === undefined || source === "local" || REGISTRY_SCHEMES.includes(source) ? undefined : imageOf(job);
}

function imageOf(job: Job): string | undefined {
  const setting = job.command("container_image", "ContainerImage");
  return setting && unquoted(setting.text);
}

function setImage(job: Job, image: string): void {
  const transfer = job.command("transfer_container", "TransferContainer");
  if (transfer) job.set("TransferContainer", booleanOf(transfer));
  const isShared = job.submitter.config.list("CONTAINER_SHARED_FS").some((folder) => image.startsWith(folder));
  const staysPut = isShared || job.get("TransferContainer") === false;
  job.set("ContainerImageSource", schemeOf(image) ?? (staysPut ? "local" : "cedar"));
  job.set("ContainerImage", imageToTransfer(job) === undefined ? image : baseName(image));
  if (image.startsWith("docker:")) job.set("WantDockerImage", true);
  else job.set(image.endsWith(".sif") ? "WantSIF" : "WantSandboxImage", true);
}

function setServices(job: Job, services: Setting): void {
  job.set("ContainerServiceNames", services.text);
  for (const service of wordList(services.text)) {
    const setting = job.command(`${service}_container_port`);
    const port = setting ? integerOf(setting) : -1;
    if (port < 0 || port > HIGHEST_PORT) {
      throw badValue(services, `${service} has no valid port`, `set ${service}_container_port to 0 to ${HIGHEST_PORT}`);
    }
    job.set(`${service}_ContainerPort`, port);
  }
}
