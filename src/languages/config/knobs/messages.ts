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
