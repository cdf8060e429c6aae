import type { Catalog } from "../cli/dispatch.ts";

export const catalog: Catalog = {
  condor_version: () => import("../cli/commands/version.ts"),
};
