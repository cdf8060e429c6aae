import { z } from "zod";
import { adRecord } from "../records.ts";

const name = z.string().min(1).max(4096).describe("A relative path, without `.` or `..`");
const mode = z.int().min(0).max(0o777);
const accessPoint = z.string().optional().describe("Needed if the pool has several");
const size = z.int().nonnegative();

export const uploadId = z.coerce.number().int().positive();

/** Of `POST /uploads`, and the query of `DELETE /uploads/ID`. */
export const uploadPlace = z.strictObject({ accessPoint });

export const upload = z.object({ upload: z.int(), accessPoint: z.string() }).meta({ id: "Upload" });

/** Of `POST /uploads/ID/files`. */
export const uploadFiles = z
  .strictObject({
    accessPoint,
    files: z
      .array(
        z.union([
          z.strictObject({
            name,
            base64: z.base64(),
            mode: mode.default(0o644),
            offset: size.default(0).describe("For a large file, which comes in pieces and in order"),
            size: size.optional().describe("Of the whole file; needed unless this is its last piece"),
          }),
          z.strictObject({ name, isFolder: z.literal(true), mode: mode.default(0o755) }),
          z.strictObject({ name, linkTo: z.string().max(4096).describe("It must stay inside the upload") }),
        ]),
      )
      .max(1000),
  })
  .meta({ id: "UploadFiles" });

const destination = z.string().describe("Where the description wants it");

export const jobFiles = z
  .object({
    files: z.array(
      z.discriminatedUnion("kind", [
        z.object({ kind: z.literal("file"), name, destination, mode, size, version: z.string() }),
        z.object({ kind: z.literal("folder"), name, destination, mode }),
        z.object({ kind: z.literal("link"), name, destination, target: z.string() }),
      ]),
    ),
    ad: adRecord.describe("The job's ad when they were listed"),
  })
  .meta({ id: "JobFiles" });

export const MAX_PIECE_BYTES = 2 ** 22;

export const pieceQuery = z.object({
  name,
  offset: z.coerce.number().int().nonnegative().default(0),
  limit: z.coerce.number().int().min(1).max(MAX_PIECE_BYTES).default(MAX_PIECE_BYTES),
});

export const filePiece = z
  .object({ base64: z.string(), version: z.string().describe("As in the list, unless the file has been replaced") })
  .meta({ id: "FilePiece" });

export type Upload = z.infer<typeof upload>;
export type UploadFiles = z.input<typeof uploadFiles>;
export type JobFiles = z.infer<typeof jobFiles>;
export type FilePiece = z.infer<typeof filePiece>;
