import { StringDecoder } from "node:string_decoder";
import { z } from "zod";
import { UserError } from "../../base/errors.ts";
import type { Manager } from "../../manager/manager.ts";
import { jobId, jobOutput, outputQuery } from "../../protocol/http/jobs.ts";
import { submission, submissionHeaders, submitted } from "../../protocol/http/submissions.ts";
import type { Routes } from "../api.ts";
import { callerOf } from "../callers.ts";
import { accessPointOf, parseJobId } from "../pool-queue.ts";

const MAX_SUBMISSION_BYTES = 8 * 2 ** 20;

/** What touches users' files, and so is done at an access point. */
export const jobFileRoutes: Routes = (app, { manager }) => {
  const { forwardedRequests } = manager.parts;

  app.post(
    "/jobs",
    {
      bodyLimit: MAX_SUBMISSION_BYTES,
      schema: {
        operationId: "submit",
        summary: "Queue all of a description's jobs, or none",
        headers: submissionHeaders,
        body: submission,
        response: { 201: submitted },
      },
    },
    async (request, reply) => {
      const accessPoint = chooseAccessPoint(manager, request.body.accessPoint);
      const forwarded = {
        kind: "submitText",
        submission: request.body,
        key: request.headers["idempotency-key"],
      } as const;
      const answer = await forwardedRequests.ask(accessPoint, callerOf(request).principal, forwarded);
      return reply.code(201).send({ ...answer, accessPoint });
    },
  );

  app.get(
    "/jobs/:id/output",
    {
      schema: {
        operationId: "readOutput",
        summary: "A piece of a job's standard output or error",
        params: z.object({ id: jobId }),
        querystring: outputQuery,
        response: { 200: jobOutput },
      },
    },
    async (request) => {
      const { stream, offset, limit, encoding } = request.query;
      const range = offset < 0 ? { mostBytes: Math.min(limit, -offset) } : { from: offset, mostBytes: limit };
      const { state, piece } = await forwardedRequests.ask(
        await accessPointOf(manager, callerOf(request), request.params.id),
        callerOf(request).principal,
        {
          kind: "readOutput",
          ...parseJobId(request.params.id),
          peek: { file: stream === "stdout" ? "output" : "error", ...range },
        },
      );
      const { from, size, base64 } = piece ?? { from: Math.max(0, offset), size: Math.max(0, offset), base64: "" };
      const bytes = Buffer.from(base64, "base64");
      const isTheEnd = state !== "running" && from + bytes.length >= size;
      const length = encoding === "base64" || isTheEnd ? bytes.length : wholeCharactersIn(bytes);
      return { state, data: bytes.toString(encoding, 0, length), offset: from, nextOffset: from + length, size };
    },
  );
};

/** The length without a last character that is cut short, with which the next piece then begins. */
function wholeCharactersIn(bytes: Buffer): number {
  const start = bytes.findLastIndex((byte) => byte >> 6 !== 0b10);
  const isCut = start >= 0 && bytes.length - start < 4 && new StringDecoder().write(bytes.subarray(start)) === "";
  return isCut ? start : bytes.length;
}

function chooseAccessPoint({ parts }: Manager, wanted: string | undefined): string {
  const names = [...parts.accessPoints.all].map(({ name }) => name);
  const [found, rival] = names.filter((name) => name.toLowerCase() === (wanted ?? name).toLowerCase());
  if (found && !rival) return found;
  if (names.length === 0)
    throw new UserError({
      code: "access-point-away",
      problem: "no access point has joined the manager",
      cure: "try again",
    });
  const cure = `give one of these as accessPoint: ${names.join(", ")}`;
  throw wanted === undefined
    ? new UserError({ code: "ambiguous-access-point", problem: "the pool has several access points", cure })
    : new UserError({ code: "no-such-access-point", problem: `no access point is called ${wanted}`, cure });
}
