import { acted, type Topic } from "./knob.ts";

export const TRANSFERS: Topic = {
  title: "URLs, the cache of inputs and kept folders",
  role: "agent",
  knobs: [
    acted("ENABLE_URL_TRANSFERS", "boolean", "Lets jobs fetch and send files by URL", { default: "true" }),
    acted("KUNTUR_URL_TIMEOUT", "number", "Seconds that a web server may stay silent", { default: "120" }),
    acted("KUNTUR_URL_RETRIES", "integer", "Further tries after a web server's passing fault", { default: "5" }),
    acted("SIGN_S3_URLS", "boolean", "Has the access point turn `s3` and `gs` URLs into `https` ones", {
      default: "true",
    }),
    acted("FILETRANSFER_PLUGINS", "list", "The site's transfer plug-ins, by absolute path"),
    acted("FILETRANSFER_PLUGIN_CLASSAD_TIMEOUT", "number", "Seconds in which one must answer `-classad`", {
      default: "20",
    }),
    acted("<Name>_TEST_URL", "text", "What a plug-in must fetch before the machine offers that method"),
    acted("ENABLE_MULTIFILE_TRANSFER_PLUGINS", "boolean", "Uses the site's plug-ins that take many files at once", {
      default: "true",
    }),
    acted("FILE_TRANSFER_STATS_LOG", "path", "The log of transfers by URL; empty for none", {
      default: "$(LOG)/transfer_history",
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

export const CREDENTIALS: Topic = {
  title: "Jobs' proxies and tokens",
  role: "access point",
  knobs: [
    acted("CRED_MIN_TIME_LEFT", "integer", "Seconds that a proxy must still have at submission", { default: "120" }),
    acted("SHADOW_CHECKPROXY_INTERVAL", "number", "Most seconds until a renewed proxy reaches a job; 0 for never", {
      default: "600",
    }),
    acted("SEC_CREDENTIAL_REFRESH", "number", "The same for a token", { default: "300" }),
    acted("USE_VOMS_ATTRIBUTES", "boolean", "Puts a proxy's VO and FQANs in the job's ad", { default: "false" }),
    acted("KUNTUR_X509_CERT_DIR", "path", "The authorities whose certificates count for `x509userproxysubject`", {
      default: "/etc/grid-security/certificates",
    }),
    acted("KUNTUR_X509_VOMS_DIR", "path", "The `VO/HOST.lsc` files of the VOMS servers that count", {
      default: "/etc/grid-security/vomsdir",
    }),
    acted("SEC_CREDENTIAL_DIRECTORY_OAUTH", "path", "Where users' OAuth tokens are stored", {
      default: "$(SPOOL)/oauth_credentials",
    }),
    acted("CREDD_ADDRESS_FILE", "path", "Where HTCondor's clients find the access point, to store tokens", {
      default: "$(LOG)/.credd_address",
      restart: true,
    }),
    acted("CRED_SUPER_USERS", "list", "Who may store and delete other users' tokens"),
    acted("LOCAL_CREDMON_PROVIDER_NAMES", "list", "The services whose tokens the site's credmon issues itself"),
    acted("LOCAL_CREDMON_PROVIDER_NAME", "list", "The same"),
    acted("CREDD_POLLING_TIMEOUT", "number", "Seconds that a job waits for a credmon's first token", { default: "20" }),
    acted("TRUSTED_VAULT_HOSTS", "list", "The only servers that a stored Vault token may name; any, if empty"),
    acted("<Name>_TOKEN_URL", "text", "Where the issuer of a service exchanges refresh tokens"),
    acted("<Name>_CLIENT_ID", "text", "The site's name at that issuer"),
    acted("<Name>_CLIENT_SECRET_FILE", "path", "The file with the site's secret for that issuer"),
  ],
};
