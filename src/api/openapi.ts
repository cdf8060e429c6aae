import { fastifySwagger } from "@fastify/swagger";
import { jsonSchemaTransform, jsonSchemaTransformObject } from "fastify-type-provider-zod";
import { KUNTUR_VERSION } from "../base/version.ts";
import { errorBody } from "../protocol/http/common.ts";
import type { App } from "./api.ts";

interface Document {
  paths: Record<string, Record<string, { responses: unknown }>>;
  components: { schemas: Record<string, unknown> };
}

/** Serves `openapi.json`, which is made from the schemas of the routes that are added after this. */
export async function describeApi(api: App): Promise<void> {
  await api.register(fastifySwagger, {
    openapi: {
      openapi: "3.1.0",
      info: { title: "Kuntur", version: KUNTUR_VERSION },
      components: {
        securitySchemes: {
          token: { type: "http", scheme: "bearer", description: "A token of the pool, or a console session" },
        },
      },
      security: [{ token: [] }],
    },
    transform(document) {
      // A route may have no schema, whatever the plugin's types say.
      const schema = { ...document.schema };
      const response = { ...(schema.response as object | undefined), default: errorBody };
      const marks = {
        ...(document.route.config?.isPublic && { security: [] }),
        ...(document.url.includes("/views/") && { tags: ["views"], "x-unstable": true }),
      };
      return jsonSchemaTransform({ ...document, schema: { ...schema, ...marks, response } });
    },
    transformObject: jsonSchemaTransformObject,
  });
  let description: object | undefined;
  api.get(
    "/openapi.json",
    { config: { isPublic: true }, schema: { hide: true } },
    async () => (description ??= published(api.swagger())),
  );
}

/** The plugin makes two schemas of each, for requests and for answers. Only those in use are kept. */
function published(document: object): object {
  const copy: Document = JSON.parse(JSON.stringify(document));
  const { schemas } = copy.components;
  const used: typeof schemas = {};
  const keepAllIn = (part: unknown): void => {
    for (const [, name = ""] of JSON.stringify(part).matchAll(/"#\/components\/schemas\/(\w+)"/g))
      if (!(name in used)) keepAllIn((used[name] = schemas[name]));
  };
  keepAllIn(copy.paths);
  copy.components.schemas = used;
  for (const [name, schema] of Object.entries(used)) if (!name.endsWith("Input")) allowNewMembers(schema);
  for (const methods of Object.values(copy.paths))
    for (const { responses } of Object.values(methods)) allowNewMembers(responses);
  return copy;
}

/** A later release may add to an answer, which a client made from this one must still take. */
function allowNewMembers(schema: unknown): void {
  if (typeof schema !== "object" || schema === null) return;
  if ("additionalProperties" in schema && schema.additionalProperties === false) delete schema.additionalProperties;
  for (const part of Object.values(schema)) allowNewMembers(part);
}
