import { acted, type Topic } from "./knob.ts";

export const TRANSFERS: Topic = {
  title: "URLs, the cache of inputs and kept folders",
  role: "agent",
  knobs: [
    acted("ENABLE_URL_TRANSFERS", "boolean", "Lets jobs fetch and send files by URL", { default: "true" }),
    acted("KUNTUR_URL_TIMEOUT", "number", "Seconds that a web server may stay silent", { default: "120" }),
    acted("KUNTUR_URL_RETRIES", "integer", "Further tries after a web server's passing fault", { default: "5" }),
    acted("FILETRANSFER_PLUGINS", "list", "The site's transfer plug-ins, by absolute path"),
    acted("FILETRANSFER_PLUGIN_CLASSAD_TIMEOUT", "number", "Seconds in which one must answer `-classad`", {
      default: "20",
    }),
    acted("MAX_FILE_TRANSFER_PLUGIN_LIFETIME", "number", "Seconds that a plug-in may run", { default: "72000" }),
    acted("STARTER_DISABLE_USER_SUPPLIED_TRANSFER_PLUGINS", "boolean", "Keeps jobs from bringing plug-ins", {
      default: "false",
    }),
    acted("KUNTUR_INPUT_CACHE_MB", "integer", "MiB of inputs to keep for later jobs; 0 for none", { default: "10240" }),
    acted("KUNTUR_KEEP_FOLDERS_HOURS", "number", "Hours to keep the folders that jobs leave behind; 0 for none", {
      default: "72",
    }),
    acted("KUNTUR_KEEP_FOLDERS_MB", "integer", "MiB that those folders may take in all", { default: "102400" }),
  ],
};
