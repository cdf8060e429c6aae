import { acted, type Topic } from "./knob.ts";

export const CHIRP: Topic = {
  title: "condor_chirp",
  role: "agent",
  knobs: [
    acted("ENABLE_CHIRP", "boolean", "Lets jobs chirp, through a port on loopback", { default: "true" }),
    acted("ENABLE_CHIRP_DELAYED", "boolean", "Lets them make delayed updates", { default: "true" }),
    acted("ENABLE_CHIRP_UPDATES", "boolean", "Lets them get and set attributes at once, and add to their logs", {
      default: "true",
    }),
    acted("ENABLE_CHIRP_IO", "boolean", "Lets them use files at their access points", { default: "true" }),
    acted("CHIRP_DELAYED_UPDATE_PREFIX", "list", "The names that delayed updates may set; the manager reads it too", {
      default: "Chirp*",
    }),
    acted("CHIRP_DELAYED_UPDATE_MAX_ATTRS", "integer", "How many of them one run may set", { default: "100" }),
  ],
};

export const MAIL: Topic = {
  title: "Mail and webhooks",
  role: "access point",
  knobs: [
    acted("SENDMAIL", "text", "The program that sends mail, given `-t -i`", { default: "sendmail" }),
    acted("MAIL", "text", "The one to use without it, or if only this is set, given `-s SUBJECT ADDRESS...`", {
      default: "/usr/bin/mail",
    }),
    acted("MAIL_FROM", "text", "The sender's address"),
    acted("EMAIL_DOMAIN", "text", "Completes an address that has no domain, in place of `UID_DOMAIN`"),
    acted("EMAIL_SIGNATURE", "text", "Ends each mail"),
    acted("CONDOR_SUPPORT_EMAIL", "text", "The address for questions, which ends each mail if there is no signature"),
    acted("CONDOR_ADMIN", "text", "The same, if that is not set. No mail is sent there", {
      default: "root@$(FULL_HOSTNAME)",
    }),
    acted(
      "KUNTUR_WEBHOOK_HOSTS",
      "list",
      "Where webhooks may be: `HOST` or `HOST:PORT` for HTTPS, or `http://HOST:PORT`",
    ),
  ],
};

export const MAIL_LIMITS: Topic = {
  title: "Limits on mail",
  role: "manager",
  knobs: [
    acted(
      "KUNTUR_MAIL_PER_CLUSTER",
      "integer",
      "Mails about single jobs that a cluster or DAG sends; a summary replaces the rest",
      {
        default: "5",
      },
    ),
    acted(
      "KUNTUR_MAIL_PER_HOUR",
      "integer",
      "Mails an hour from one user's jobs to one mailbox; a list replaces the rest",
      {
        default: "20",
      },
    ),
  ],
};
