import type { AdRecord, ClassAd } from "../../languages/classad/index.ts";

/** All that an access point reads of a job to move its files. */
const FILE_ATTRIBUTES = [
  "Cmd",
  "DAGManNodesLog",
  "Err",
  "FailureFiles",
  "GlobalJobId",
  "In",
  "Iwd",
  "JobRunCount",
  "KunturKeepExisting",
  "MaxTransferInputMB",
  "MaxTransferOutputMB",
  "Out",
  "OutputDestination",
  "OutputDirectory",
  "PreserveRelativePaths",
  "StreamErr",
  "StreamOut",
  "TransferCheckpoint",
  "TransferErr",
  "TransferExecutable",
  "TransferIn",
  "TransferInput",
  "TransferOut",
  "TransferOutput",
  "TransferOutputRemaps",
  "TransferPlugins",
  "UserLog",
] as const;

/** What tells where a job's standard streams are after its run. */
export const STREAM_ATTRIBUTES = ["Iwd", "Out", "Err", "TransferOutputRemaps", "BytesSent", "BytesRecvd"];

export type FileAttribute = (typeof FILE_ATTRIBUTES)[number];

/** Undefined if one of them may refer to others, and so the whole ad is needed. */
export function fileAttributesOf(job: ClassAd): AdRecord | undefined {
  const record = job.toRecord(FILE_ATTRIBUTES);
  const isPlain = Object.values(record).every((field) =>
    typeof field === "string" ? !field.includes("$$(") : typeof field !== "object",
  );
  return isPlain ? record : undefined;
}
