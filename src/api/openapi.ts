import { fastifySwagger } from "@fastify/swagger";
import { jsonSchemaTransform, jsonSchemaTransformObject } from "fastify-type-provider-zod";
import { KUNTUR_VERSION } from "../base/version.ts";
import { errorBody } from "../protocol/http/common.ts";
import type { App } from "./api.ts";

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
  api.get("/openapi.json", { config: { isPublic: true }, schema: { hide: true } }, async () => api.swagger());
}
