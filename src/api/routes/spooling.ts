import { randomInt } from "node:crypto";
import type { FastifyRequest } from "fastify";
import { z } from "zod";
import { jobId } from "../../protocol/http/jobs.ts";
import {
  filePiece,
  jobFiles,
  pieceQuery,
  upload,
  uploadFiles,
  uploadId,
  uploadPlace,
} from "../../protocol/http/spooling.ts";
import type { SpoolEntry } from "../../protocol/requests.ts";
import type { Routes } from "../api.ts";
import { callerOf } from "../callers.ts";
import { accessPointOf, chooseAccessPoint, parseJobId } from "../pool-queue.ts";

const MAX_BODY_BYTES = 8 * 2 ** 20;
const nothing = z.object({});

/** For callers who share no files with an access point. The manager only passes the bytes on. */
export const spoolingRoutes: Routes = (app, { manager }) => {
  const { forwardedRequests } = manager.parts;
  const ofUpload = z.object({ id: uploadId });
  const ofJob = z.object({ id: jobId });
  const placeOf = (request: FastifyRequest, id: string): Promise<string> =>
    accessPointOf(manager, callerOf(request), id);

  app.post(
    "/uploads",
    {
      schema: {
        operationId: "beginUpload",
        summary: "Begin to send the files of a submission",
        body: uploadPlace,
        response: { 201: upload },
      },
    },
    async (request, reply) => {
      const accessPoint = chooseAccessPoint(manager, request.body.accessPoint);
      const id = randomInt(1, 2 ** 47);
      await forwardedRequests.ask(accessPoint, callerOf(request).principal, { kind: "beginUpload", upload: id });
      return reply.code(201).send({ upload: id, accessPoint });
    },
  );

  app.post(
    "/uploads/:id/files",
    {
      bodyLimit: MAX_BODY_BYTES,
      schema: {
        operationId: "uploadFiles",
        summary: "Add files, or pieces of them, to an upload",
        params: ofUpload,
        body: uploadFiles,
        response: { 200: nothing },
      },
    },
    (request) => {
      const { id } = request.params;
      // No job has the cluster 0, so its folders are free for uploads that have no jobs yet.
      const entries = request.body.files.map((file) => entryOf(file, `0.${id}`));
      const accessPoint = chooseAccessPoint(manager, request.body.accessPoint);
      return forwardedRequests.ask(accessPoint, callerOf(request).principal, { kind: "upload", upload: id, entries });
    },
  );

  app.delete(
    "/uploads/:id",
    {
      schema: {
        operationId: "dropUpload",
        summary: "Give an upload up",
        params: ofUpload,
        querystring: uploadPlace,
        response: { 200: nothing },
      },
    },
    (request) =>
      forwardedRequests.ask(chooseAccessPoint(manager, request.query.accessPoint), callerOf(request).principal, {
        kind: "endUpload",
        upload: request.params.id,
      }),
  );

  app.get(
    "/jobs/:id/files",
    {
      schema: {
        operationId: "listFiles",
        summary: "What a spooled job has made, and its log",
        params: ofJob,
        response: { 200: jobFiles },
      },
    },
    async (request) => {
      const { id } = request.params;
      return forwardedRequests.ask(await placeOf(request, id), callerOf(request).principal, {
        kind: "listFiles",
        ...parseJobId(id),
      });
    },
  );

  app.get(
    "/jobs/:id/files/piece",
    {
      schema: {
        operationId: "readFile",
        summary: "A piece of one of those files",
        params: ofJob,
        querystring: pieceQuery,
        response: { 200: filePiece },
      },
    },
    async (request) => {
      const { name, offset: from, limit: size } = request.query;
      const { cluster, proc } = parseJobId(request.params.id);
      const forwarded = { kind: "readSpooled", job: `${cluster}.${proc}`, name, from, size } as const;
      return forwardedRequests.ask(await placeOf(request, request.params.id), callerOf(request).principal, forwarded);
    },
  );

  app.post(
    "/jobs/:id/files/fetched",
    {
      schema: {
        operationId: "releaseFiles",
        summary: "Let a completed job leave the queue, and its files go",
        params: ofJob,
        response: { 200: nothing },
      },
    },
    async (request) => {
      const { id } = request.params;
      return forwardedRequests.ask(await placeOf(request, id), callerOf(request).principal, {
        kind: "filesFetched",
        ...parseJobId(id),
      });
    },
  );
};

function entryOf(file: z.infer<typeof uploadFiles>["files"][number], job: string): SpoolEntry {
  const { name } = file;
  if ("linkTo" in file) return { kind: "link", job, name, target: file.linkTo };
  if ("isFolder" in file) return { kind: "folder", job, name, mode: file.mode };
  const { mode, base64, offset: from, size = from + Buffer.byteLength(base64, "base64") } = file;
  return { kind: "file", job, name, mode, base64, from, size };
}
