// Which of HTCondor 25's submit commands and job events work. The names are those that its manual defines.
import { readdirSync, readFileSync } from "node:fs";
import { EVENT_TYPES } from "../../src/languages/joblog/event-types.ts";
import { submit } from "../languages/submit/fixture.ts";

const COMMANDS = `
  accounting_group accounting_group_user allowed_execute_duration allowed_job_duration arc_application
  arc_data_staging arc_resources arc_rte arguments aws_access_key_id_file aws_region aws_secret_access_key_file
  azure_admin_key azure_admin_username azure_auth_file azure_image azure_location azure_size batch_extra_submit_args
  batch_name batch_project batch_queue batch_runtime checkpoint_destination checkpoint_exit_code cloud_label_NAME
  cloud_label_names concurrency_limits concurrency_limits_expr container_image container_is_common
  container_service_names container_target_dir copy_to_spool coresize cron_day_of_month cron_day_of_week cron_hour
  cron_minute cron_month cron_prep_time cron_window cuda_version dagman_log deferral_prep_time deferral_time
  deferral_window delegate_job_GSI_credentials_lifetime description docker_image docker_network_type
  docker_override_entrypoint docker_pull_policy dont_encrypt_input_files dont_encrypt_output_files ec2_access_key_id
  ec2_ami_id ec2_availability_zone ec2_block_device_mapping ec2_ebs_volumes ec2_elastic_ip ec2_iam_profile_arn
  ec2_iam_profile_name ec2_instance_type ec2_keypair ec2_keypair_file ec2_parameter_NAME ec2_parameter_names
  ec2_secret_access_key ec2_security_groups ec2_security_ids ec2_spot_price ec2_tag_NAME ec2_tag_names ec2_user_data
  ec2_user_data_file ec2_vpc_ip ec2_vpc_subnet email_attributes encrypt_execute_directory encrypt_input_files
  encrypt_output_files environment erase_output_and_error_on_restart error executable gce_account gce_auth_file
  gce_image gce_json_file gce_machine_type gce_metadata gce_metadata_file gce_preemptible getenv
  gpus_maximum_capability gpus_minimum_capability gpus_minimum_memory gpus_minimum_runtime grid_resource
  gs_access_key_id_file gs_secret_access_key_file hold hold_kill_sig image_size initialdir input jar_files
  java_vm_args job_ad_information_attrs job_lease_duration job_machine_attrs job_machine_attrs_history_length
  job_max_vacate_time keep_claim_idle kill_sig kill_sig_timeout leave_in_queue load_profile log log_xml machine_count
  manifest manifest_dir match_list_length max_idle max_job_retirement_time max_materialize max_retries
  max_transfer_input_mb max_transfer_output_mb mount_under_scratch NAME_container_port NAME_oauth_permissions
  NAME_oauth_resource next_job_start_delay nice_user noop_job noop_job_exit_code noop_job_exit_signal notification
  notify_user on_exit_hold on_exit_hold_reason on_exit_hold_subcode on_exit_remove output output_destination
  periodic_hold periodic_hold_reason periodic_hold_subcode periodic_release periodic_remove periodic_vacate
  preserve_relative_paths primary_unix_group priority public_input_files queue rank remote_initialdir remove_kill_sig
  rendezvousdir request_cpus request_disk request_gpus request_memory request_NAME requirements require_gpus
  retry_request_memory retry_request_memory_increase retry_request_memory_max retry_until run_as_owner
  s3_access_key_id_file s3_secret_access_key_file scitokens_file shell should_transfer_files skip_filechecks
  skip_if_dataflow stack_size starter_debug starter_log stream_error stream_input stream_output submit_event_notes
  success_exit_code transfer_checkpoint_files transfer_container transfer_error transfer_executable transfer_input
  transfer_input_files transfer_output transfer_output_files transfer_output_remaps transfer_plugins
  ulog_execute_attrs universe use_oauth_services use_scitokens use_x509userproxy vm_checkpoint vm_disk vm_macaddr
  vm_memory vm_networking vm_networking_type vm_no_output_vm vm_type WantNameTag want_graceful_removal
  want_job_networking when_to_transfer_output x509userproxy xen_initrd xen_kernel xen_kernel_params xen_root`
  .trim()
  .split(/\s+/);

const EVENTS = `000 submitted, 001 executing, 002 error in executable, 003 checkpointed, 004 evicted, 005 terminated,
  006 image size, 007 shadow exception, 008 generic, 009 aborted, 010 suspended, 011 unsuspended, 012 held, 013 released,
  014 parallel node executed, 015 parallel node terminated, 016 POST script terminated, 021 remote error,
  022 disconnected, 023 reconnected, 024 reconnect failed, 025 grid resource up, 026 grid resource down,
  027 submitted to grid, 028 job ad information, 029 status unknown, 030 status known, 031 stage in, 032 stage out,
  033 attribute update, 034 PRE skip, 035 cluster submit, 036 cluster remove, 037 factory paused, 038 factory resumed,
  040 file transfer, 047 common files`.split(/,\s+/);

const VALUES = ["7", "true", '"a=b"', "file:///a", "a", "ON_EXIT", "Always", "local"];
/** What some commands need beside them to be read at all. */
const SURROUNDINGS: readonly (readonly [RegExp, string])[] = [
  [/^(cron|deferral)_(prep_time|window)$/, "deferral_time = 5"],
  [/^gpus_|^require_gpus$/, "request_gpus = 1"],
  [/container_(service|port)/, "container_image = docker://a\ncontainer_service_names = a\na_container_port = 80"],
  [/container/, "container_image = docker://a"],
  [/^stream_input$/, "input = a"],
  [/_oauth_/, "use_oauth_services = coils"],
  [/^retry_request_memory_/, "request_memory = 1\nretry_request_memory_max = 9"],
];
/** These need files, or another shape of description, than a trial has. Their own tests show that they work. */
const TESTED_ELSEWHERE = ["initialdir", "queue", "shell", "use_scitokens"];

function verdictOn(command: string): "works" | "refused" | "ignored" {
  if (TESTED_ELSEWHERE.includes(command)) return "works";
  const name = command.replace("NAME", "coils");
  const around = SURROUNDINGS.find(([pattern]) => pattern.test(name))?.[1] ?? "";
  for (const value of VALUES) {
    try {
      const { warnings } = submit(`${around}\n${name} = ${value}\nqueue`, { purpose: "run", fileChecks: "skip" });
      return warnings.some(({ problem }) => / is ignored: | was not used/.test(problem)) ? "ignored" : "works";
    } catch (error) {
      // A universe is refused for its value, and not as a command.
      if (/Kuntur does not/.test(String(error)) && command !== "universe") return "refused";
    }
  }
  throw new Error(`${command} takes none of the trial values`);
}

/** Kuntur reads some events that it never writes. */
function writersSource(): string {
  const source = new URL("../../src/", import.meta.url);
  return readdirSync(source, { recursive: true, encoding: "utf8" })
    .filter((path) => /^(core|manager|access|dagman)\/.*\.ts$/.test(path))
    .map((path) => readFileSync(new URL(path, source), "utf8"))
    .join("\n");
}

export function countsTable(): string {
  const verdicts = COMMANDS.map((command) => ({ command, verdict: verdictOn(command) }));
  const named = (wanted: string): string[] =>
    verdicts.flatMap(({ command, verdict }) => (verdict === wanted ? `\`${command}\`` : []));
  const writers = writersSource();
  const written = Object.entries(EVENT_TYPES).flatMap(([kind, { number }]) =>
    writers.includes(`kind: "${kind}"`) ? number : [],
  );
  const unwritten = EVENTS.filter((event) => !written.includes(Number.parseInt(event, 10)));
  const rest = `Refused: ${named("refused").join(", ")}. Ignored with a warning: ${named("ignored").join(", ")}.`;
  return [
    "| In HTCondor 25's manual | Work | The rest |",
    "|---|---|---|",
    `| Submit commands | ${named("works").length} of ${COMMANDS.length} | ${rest} |`,
    `| Job events | ${EVENTS.length - unwritten.length} of ${EVENTS.length} | Not written: ${unwritten.join(", ")}. |`,
    "",
  ].join("\n");
}
