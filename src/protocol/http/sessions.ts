import { z } from "zod";
import { time } from "./common.ts";

/** Of `GET /me`. */
export const caller = z
  .object({
    name: z.string().describe("ACCOUNT@DOMAIN, or a machine"),
    account: z.string().describe("The `owner` of the caller's jobs"),
    levels: z
      .array(z.enum(["READ", "WRITE", "ADMINISTRATOR"]))
      .describe("As the manager judges. Each access point judges changes to its jobs for itself."),
    isSuperUser: z.boolean().describe("The manager's `QUEUE_*` knobs let the caller change anybody's jobs"),
    expiresAt: time.optional(),
    pool: z.object({ name: z.string(), version: z.string(), accessPoints: z.array(z.string()) }),
  })
  .meta({ id: "Caller" });

/** Of `POST /session`. A sign-in link ends in `/#code=CODE`. */
export const signIn = z.strictObject({ code: z.string().max(128) });

export const session = z.object({ token: z.string().describe("For `Authorization: Bearer`"), expiresAt: time });

export type Caller = z.infer<typeof caller>;
export type Session = z.infer<typeof session>;
